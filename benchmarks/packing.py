"""The CPU's part of decoding on a GPU, beside the whole CPU decoder, with one worker. It needs no GPU."""

from dataclasses import replace

from benchmarks.contenders import Library, spread_over
from benchmarks.rounds import COMPARISON, alternate, compare, header, steady_rate
from ffcv_pipeline.loader.cursor import Position
from ffcv_pipeline.loader.engine.epoch import run_epoch
from ffcv_pipeline.loader.engine.resources import Resources
from ffcv_pipeline.loader.gpu.packing import packing_step
from ffcv_pipeline.loader.plan import make_plan
from ffcv_pipeline.reader import Reader

PEER = "our CPU decoder"
SAMPLES = 128 * 256  # Fewer would be packed in too short a time to measure.


class Packing:
    """A loader's plan with the packing step in place of its decoder's, and nothing launched. It yields the jobs."""

    def __init__(self, loader):
        self._spec, self._code, self._epoch = replace(loader.spec, decode_on="cpu"), loader.code, 0
        self._resources = Resources(self._spec)

    def __iter__(self):
        plan = make_plan(self._spec, self._code)
        (decoder,) = (node for node in plan.nodes if node.kernel)
        decoder.step = packing_step(decoder.kernel)
        self._epoch += 1
        return run_epoch(self._spec, plan, Position(self._epoch), self._resources)


def run(data, rounds):
    path = data.file("ours", 1)
    indices = spread_over(len(Reader(path)), SAMPLES)
    header(*COMPARISON)
    for side in (160, 224):
        loader = Library("ffcv_pipeline").training(path, side, num_workers=1, indices=indices)
        rates = alternate({"ours": steady_rate(Packing(loader)), PEER: steady_rate(loader)}, rounds)
        compare(f"packing for the GPU, {side} px, one worker", rates, PEER)
