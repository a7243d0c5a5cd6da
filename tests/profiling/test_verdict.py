"""The bottleneck and the advice that follow from given measurements."""

from dataclasses import replace

import pytest

from ffcv_pipeline.profiling.report import Conversion, Dataset, Decoding, Machine, Report, StageTime, Storage
from ffcv_pipeline.profiling.verdict import conclude

CPU, GPU = Decoding("cpu", True, 8_000, 4_000), Decoding("gpu", False, 70_000, 40_000, 1.0, 34_000)
DECODER = StageTime("image", "Decoder", 250, "workers", True)


def concluded(**changes):
    """Two cores that decode more slowly than the model trains."""
    report = Report(
        Machine("cpu", 2, 256, 10**10, "gpu"),
        Storage(10**9, 10**5, 1.0, 1e9, 1e9, True),
        Dataset("file", 1000, "Random", True, 0.0, True),
        *(2, 8_000, 8_000, [DECODER], {1: 4_000, 2: 8_000}, {}, None, 15_000),
        decoding=[CPU, GPU],
    )
    return conclude(replace(report, **changes))


def test_the_gpu_is_recommended_when_decoding_limits_and_it_was_faster():
    assert 'decode_on="gpu"' in concluded().advice[0] and "70,000" in concluded().advice[0]
    assert "decode_on" not in str(concluded(model_images_per_second=5_000))
    assert "decode_on" not in str(concluded(decoding=[CPU, replace(GPU, images_per_second=8_100)]))
    assert "no CuPy" in str(concluded(decoding=[CPU], gpu_decoding_obstacle="There is no CuPy."))


def test_a_loader_that_decodes_on_the_gpu_is_told_to_store_jpegs():
    on_gpu = [replace(CPU, in_use=False), replace(GPU, in_use=True, gpu_share=0.5)]
    text = str(concluded(decoding=on_gpu, dataset=Dataset("file", 1000, "Random", True, 0.5, True)))
    assert "500 1 90" in text and "store more images raw" not in text


def test_the_cores_that_a_model_needs():
    report = concluded()
    assert [device.cores_for_model for device in report.decoding] == [5, 2]
    assert "about 5 cores with decoding on the CPU, or 2 with decoding on the GPU" in str(report)
    assert "needs about" not in str(concluded(model_images_per_second=None))
    stuck = concluded(stages=[DECODER, StageTime("image", "Mine", 100, "one thread", False)])
    assert [device.cores_for_model for device in stuck.decoding] == [None, None] and "No number of cores" in str(stuck)


def test_decoding_is_the_bottleneck():
    report = concluded(dataset=Dataset("file", 16, "Random", True, 0.0, False), decoding=[CPU])
    assert report.bottleneck == "decoding" and "restart markers" in str(report)
    assert report.epoch_seconds == 16 / 8_000 and "more workers" not in str(report)
    assert "more workers: 2, one for each core, gave 8,000" in str(concluded(workers=1))


def test_a_stage_on_one_thread_is_the_bottleneck():
    report = concluded(stages=[DECODER, StageTime("image", "Calls", 126, "one thread", False)])
    assert report.bottleneck == "Calls" and "more workers will not help" in str(report)
    assert concluded(stages=[DECODER, StageTime("image", "Calls", 124, "one thread", False)]).bottleneck == "decoding"


def test_a_stage_on_the_workers_is_the_bottleneck():
    report = concluded(stages=[DECODER, StageTime("image", "RandomResizedCrop", 300, "workers", False)])
    assert report.bottleneck == "RandomResizedCrop" and "Drop RandomResizedCrop" in str(report)


def test_the_model_is_the_bottleneck():
    report = concluded(model_images_per_second=20)
    assert report.bottleneck == "model" and report.epoch_seconds == 1000 / 20


def test_storage_is_the_bottleneck():
    cold = {"storage": Storage(10**9, 10**5, 0.5, 1e9, 1e8, True), "dataset": Dataset("f", 9, "Random", True, 1, True)}
    report = concluded(**cold)
    assert report.bottleneck == "storage" and report.limits["storage"] == pytest.approx(2_000)
    assert "only the first epoch" in str(report) and "500 1 90" in str(report)
    cramped = concluded(**cold, machine=Machine("cpu", 2, 256, 10**6, None))
    assert "quasi-random" in str(cramped) and "only the first epoch" not in str(cramped)


def test_the_transfer_is_the_bottleneck():
    assert concluded(transfer_images_per_second=8_000 * 1.05).bottleneck == "transfer"
    assert concluded(transfer_images_per_second=8_000 * 5).bottleneck == "decoding"


def test_converting_is_recommended_where_it_helps():
    ways = [Conversion("--lossless", 8_800, 1.1, 10**9, 1.05), Conversion("--small", 24_000, 3.0, 10**8, 0.3)]
    assert concluded(conversions=ways).advice[0].endswith("They then load 3.0 x as fast with --small.")
    assert "Convert" not in str(concluded(conversions=ways, model_images_per_second=20))
    slow_disk = Storage(10**9, 10**5, 0.0, 1e6, 1e6, True)
    assert "With --small it has 0.30 x their size" in concluded(conversions=ways, storage=slow_disk).advice[0]
