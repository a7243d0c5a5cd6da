"""Which image decoders move to the GPU, and exchanging their steps in a plan. The user's pipeline does not change."""

from collections.abc import Iterator
from typing import Any, NamedTuple, cast

from ...cuda.kernels import import_cupy
from ...errors import MissingExtraError, PipelineError
from ...fields import RGBImageField
from ...kernels.decode import decode_image
from ...kernels.packing import pack_image
from ...pipeline.context import Context
from ...pipeline.stage import Stage, binds_directly
from ...pipeline.steps import BatchStep
from ...transforms import ToDevice, ToTensor, ToTorchImage
from ..node import Node
from ..spec import LoaderSpec
from .check import FIRST_USE
from .packing import decoding_step, packing_step

_REMEDY = (
    "The GPU takes over an image decoder that is followed by RandomHorizontalFlip, if you like, then ToTensor and "
    'ToDevice to a GPU. Move other stages after ToDevice, or pass decode_on="auto" to decode on the CPU where needed.'
)


class _Route(NamedTuple):
    """One way from a decoder to a GPU. A decoder that other pipelines branch from has several."""

    views: tuple[Node, ...]
    upload: Node


def move_decoders(spec: LoaderSpec, nodes: list[Node]) -> None:
    """Give new steps to the nodes between each image decoder and its GPU, as far as `spec.decode_on` asks for it."""
    if spec.decode_on == "cpu":
        return
    insists = spec.decode_on == "gpu"
    decoders = [node for node in nodes if _decodes_images(spec, node)]
    if insists and not decoders:
        raise PipelineError('Cannot use decode_on="gpu": no pipeline decodes images. Pass "auto" or "cpu".')
    movable = {}
    for decoder in decoders:
        try:
            if spec.dataset.columns[decoder.placement.field_name].has_members("orientation"):
                raise PipelineError(f"the JPEGs of {spec.dataset.path} are originals, which only the CPU decodes")
            movable[decoder] = _routes_of(decoder)
        except PipelineError as obstacle:
            if insists:
                raise PipelineError(f'Cannot use decode_on="gpu": {obstacle}. {_REMEDY}') from None
    if not movable:
        return
    try:
        import_cupy('decode_on="gpu"')
    except MissingExtraError:
        if insists:
            raise
        return
    for decoder, routes in movable.items():
        if all(FIRST_USE.passes(route.upload.after.device) for route in routes):
            _exchange_steps(decoder, routes)


def is_packing(node: Node) -> bool:
    """Whether it is a decoder that has been moved to the GPU."""
    return node.kernel is not None and node.kernel.kernel is pack_image


def _decodes_images(spec: LoaderSpec, node: Node) -> bool:
    if node.parent is not None or node.placement.tie:
        return False
    is_image_field = isinstance(spec.dataset.columns[node.placement.field_name].field, RGBImageField)
    return is_image_field or (node.kernel is not None and node.kernel.kernel is decode_image)


def _routes_of(decoder: Node) -> list[_Route]:
    """Raises PipelineError with what is in the way."""
    if decoder.kernel is None:
        raise PipelineError(f"{decoder.placement} decodes with code of its own")
    if decoder.kernel.kernel is not decode_image:
        raise PipelineError(f"{decoder.placement} decodes in a way that only the CPU can")
    return list(_routes_from(decoder, ()))


def _routes_from(node: Node, views: tuple[Node, ...]) -> Iterator[_Route]:
    if node.is_output:
        raise PipelineError(f"the result of {(node.absorbed or node).placement} is an output that stays on the CPU")
    for child in node.children:
        is_view = isinstance(child.step, BatchStep) and child.step.is_view
        if _is_plain(child, ToDevice) and child.after.device.type == "cuda":
            yield _Route(views, child)
        elif _is_plain(child, ToDevice) and not is_view:
            raise PipelineError(f"{child.placement} goes to {child.after.device}, which is not a CUDA GPU")
        elif is_view and any(_is_plain(child, kind) for kind in (ToTensor, ToTorchImage, ToDevice)):
            yield from _routes_from(child, (*views, child))
        else:
            raise PipelineError(f"{child.placement} needs the pixels on the CPU")


def _is_plain(node: Node, kind: type[Stage]) -> bool:
    """A subclass counts if it changes nothing of what the stage does."""
    operation = node.placement.operation
    return isinstance(operation, kind) and type(operation).bind is kind.bind and binds_directly(operation)


def _exchange_steps(decoder: Node, routes: list[_Route]) -> None:
    """The views before an upload pass the table of jobs on, and ToTorchImage is done on the GPU instead."""
    on_cpu = decoder.kernel
    assert on_cpu is not None
    decoder.step = packing_step(on_cpu)
    for views, upload in routes:
        later = [view.step for view in views if _is_plain(view, ToTorchImage)]
        non_blocking = cast(ToDevice, upload.placement.operation).non_blocking
        upload.step = decoding_step(on_cpu, later, upload.after, non_blocking)
    for view in {view for route in routes for view in route.views}:
        view.step = BatchStep(view.after, _pass_on, is_view=True)


def _pass_on(table: Any, context: Context) -> Any:
    return table
