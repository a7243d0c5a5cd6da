"""Train torchvision's Mask R-CNN for a few steps with large-scale jitter, and score it with pycocotools.

python examples/mask_rcnn.py coco/annotations/instances_train2017.json coco/annotations/instances_val2017.json
"""

import argparse
import itertools

import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from ffcv_pipeline.presets import detection_loader


@torch.no_grad()
def score(model, loader, ground_truth):
    """The average precision of the boxes and of the masks."""
    results = [result for images, targets in loader for result in loader.to_coco(model(images), targets)]
    precisions, truth = {"bbox": 0.0, "segm": 0.0}, COCO(ground_truth)
    for kind in precisions if results else ():  # pycocotools cannot load an empty list.
        evaluation = COCOeval(truth, truth.loadRes(results), kind)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        precisions[kind] = evaluation.stats[0]
    return precisions


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", help="COCO's JSON, or a file written with --annotations boxes,instances")
    parser.add_argument("val", help="COCO's JSON")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--resolution", type=int, default=640)
    options = parser.parse_args()
    device, side = "cuda" if torch.cuda.is_available() else "cpu", options.resolution

    settings = {"recipe": "lsj", "annotations": "boxes,instances", "seed": 0}
    train = detection_loader(options.train, True, options.batch_size, side, device, **settings)
    val = detection_loader(options.val, False, options.batch_size, side, device, **settings)

    torch.manual_seed(0)
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None, norm_layer=torch.nn.BatchNorm2d)
    limits = {"box_batch_size_per_image": 32, "rpn_post_nms_top_n_test": 30, "box_detections_per_img": 5}  # For speed.
    # The loader has sized the images already, and with these bounds the model leaves them so.
    model = MaskRCNN(backbone, len(train.reader.class_names), min_size=side, max_size=side, **limits).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    batches = itertools.chain.from_iterable(itertools.repeat(train, options.steps))
    for step, (images, targets) in enumerate(itertools.islice(batches, options.steps)):
        loss = sum(model(images, targets).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step}: loss {loss.item():.3f}")

    for kind, precision in score(model.eval(), val, options.val).items():
        print(f"{kind} AP {precision:.3f}")


if __name__ == "__main__":
    main()
