"""Images a second from a warm cache, and the README's chart."""

import functools
from statistics import median

from torchvision.transforms import v2

from benchmarks.contenders import Dali, Library, crop_and_flip, spread_over, torchvision_loader
from benchmarks.rounds import COMPARISON, alternate, compare, header, ratios, steady_rate
from ffcv_pipeline.profiling.session import describe_machine
from ffcv_pipeline.reader import Reader


def run(data, rounds):
    ours, ffcv = Library("ffcv_pipeline"), Library("ffcv")
    bars = {}

    @functools.cache  # FFCV compiles for each new loader.
    def fetch(library, kind, path, **arguments):
        return getattr(library, kind)(path, indices=spread_over(len(Reader(path))), **arguments)

    def race(work, share, kind="training", writer="ours", others=None, **arguments):
        loaders = {
            "ours": fetch(ours, kind, data.file(writer, share), **arguments),
            "FFCV": fetch(ffcv, kind, data.file("ffcv", share), **arguments),
            **(others or {}),
        }
        rates = alternate({name: steady_rate(loader) for name, loader in loaders.items()}, rounds)
        for peer in list(loaders)[1:]:
            compare(work, rates, peer)
            bars[f"{work}: against {peer}"] = ratios(rates["ours"], rates[peer])

    header(*COMPARISON)
    folder = data.jpeg_folder()
    others = {"torchvision": torchvision_loader(folder, v2.Compose(crop_and_flip(160))), "DALI": Dali(folder, 160)}
    race("all JPEG", 1, others=others)
    del others
    race("all JPEG, 224 px", 1, side=224)
    race("half JPEG, half raw", 0.5)
    race("all raw", 0)
    race("FFCV's own file, all JPEG", 1, writer="ffcv")
    race("centre crop to 256 px", 1, "validation")
    draw_chart(bars, data.work / "speed.png")
    print(f"\nChart: {data.work / 'speed.png'}")


def draw_chart(bars, path):
    from matplotlib.figure import Figure

    figure, machine = Figure(figsize=(8, 3.6), layout="constrained"), describe_machine(None)
    axes = figure.subplots()
    middles = [median(values) for values in bars.values()]
    drawn = axes.barh(list(bars), middles, color=["C0" if name.endswith("FFCV") else "C9" for name in bars])
    axes.bar_label(drawn, [f"{middle:.1f}x" for middle in middles], padding=3)
    axes.axvline(1, color="0.3", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("images/s as a multiple of the peer's")
    figure.suptitle(f"Two workers on {machine.cpu}, {machine.vector_bits}-bit vectors", fontsize=11)
    figure.savefig(path, dpi=110)
