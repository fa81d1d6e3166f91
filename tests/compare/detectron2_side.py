"""Detectron2's side of the comparison. It runs in Detectron2's environment, and writes files.

python -m tests.compare.detectron2_side FOLDER retinanet|faster_rcnn full|small|timed
python -m tests.compare.detectron2_side FOLDER backbones
"""

import json
import pickle
import re
import sys
import types
from pathlib import Path

import numpy as np
import torch
from detectron2 import model_zoo
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.data import DatasetMapper, MetadataCatalog
from detectron2.data.build import filter_images_with_only_crowd_annotations
from detectron2.data.datasets import load_coco_json
from detectron2.modeling import build_model
from detectron2.modeling.meta_arch import retinanet
from detectron2.modeling.meta_arch.dense_detector import permute_to_N_HWA_K
from detectron2.modeling.proposal_generator import rpn
from detectron2.modeling.roi_heads import roi_heads
from detectron2.modeling.sampling import subsample_labels
from detectron2.solver import build_lr_scheduler, build_optimizer
from detectron2.structures import Boxes, pairwise_iou
from detectron2.structures import boxes as box_module
from detectron2.utils.events import EventStorage
from fvcore.nn import sigmoid_focal_loss
from safetensors.torch import save_file

from tests.compare import detector_case as case

LOSSES = {
    "loss_cls": "class_loss",
    "loss_box_reg": "box_loss",
    "loss_rpn_cls": "objectness_loss",
    "loss_rpn_loc": "proposal_loss",
}


def zoo_config(detector):
    config = model_zoo.get_config(f"COCO-Detection/{detector}_R_50_FPN_1x.yaml")
    config.MODEL.DEVICE = "cpu"
    return config


def use_given_samples():
    """Detectron2 still decides how many to draw, and from which."""
    last = {}

    def recording(objects, boxes):
        last["boxes"] = boxes.tensor.numpy()
        return pairwise_iou(objects, boxes)

    def sampler(priorities):
        def sample(labels, count, fraction, background):
            counts = map(len, subsample_labels(labels, count, fraction, background))
            order = torch.as_tensor(np.argsort(-priorities(labels), kind="stable"))
            kinds = (labels != -1) & (labels != background), labels == background
            return [order[kind[order]][:n] for kind, n in zip(kinds, counts, strict=True)]

        return sample

    roi_heads.pairwise_iou = recording
    rpn.subsample_labels = sampler(lambda labels: case.anchor_priorities(len(labels)))
    roi_heads.subsample_labels = sampler(lambda labels: case.region_priorities(last["boxes"]))


def use_float64(config, model, batch):
    """From here on nothing is rounded to float32 but the anchors, as on our side."""
    model.double()
    getattr(model, "proposal_generator", model).anchor_generator.float()
    model.pixel_mean = torch.tensor(config.MODEL.PIXEL_MEAN, dtype=torch.float64).view(3, 1, 1)
    torch.Tensor.float = torch.Tensor.double
    retinanet.sigmoid_focal_loss_jit = sigmoid_focal_loss  # The compiled one would still round.
    box_module.torch = rpn.torch = types.SimpleNamespace(**vars(torch) | {"float32": torch.float64})
    for example in batch:
        example["instances"].gt_boxes = Boxes(example["instances"].gt_boxes.tensor)


@torch.no_grad()
def stages(model, detector, batch):
    images = model.preprocess_image(batch)
    features = model.backbone(images.tensor)
    maps = list(features.values())
    found = {f"pyramid/{i}": x.permute(0, 2, 3, 1) for i, x in enumerate(maps)}
    is_retinanet = detector == "retinanet"
    first = model if is_retinanet else model.proposal_generator
    outputs = (first.head if is_retinanet else first.rpn_head)(maps)
    for name, output, width in zip(
        ("logits", "deltas"), outputs, (80 if is_retinanet else 1, 4), strict=True
    ):
        found[f"heads/{name}"] = torch.cat([permute_to_N_HWA_K(x, width) for x in output], 1)
    anchors = Boxes.cat(first.anchor_generator(maps))
    found["anchors/all"] = anchors.tensor
    for index, example in enumerate(batch):
        objects = example["instances"]
        matched, labels = first.anchor_matcher(pairwise_iou(objects.gt_boxes, anchors))
        found[f"matching/{index}"] = torch.where(labels == 1, matched, -1 + labels)
        found[f"boxes/{index}"] = objects.gt_boxes.tensor
        found[f"pixels/{index}"] = example["image"].flip(0).permute(1, 2, 0)
    if not is_retinanet:
        regions = [example.proposal_boxes for example in first(images, features)[0]]
        heads = model.roi_heads
        pooled = heads.box_pooler(maps[:4], regions)
        logits, deltas = heads.box_predictor(heads.box_head(pooled))
        found |= {"heads/region_logits": logits, "heads/region_deltas": deltas}
        found |= {f"proposals/{index}": boxes.tensor for index, boxes in enumerate(regions)}
    return found


def create_detector(folder, detector, size):
    """The config, the model, and the batches to train and to test on. It saves the weights."""
    config = zoo_config(detector)
    inputs = config.INPUT
    inputs.MIN_SIZE_TRAIN, inputs.MIN_SIZE_TEST = (size["short"],), size["short"]
    inputs.MAX_SIZE_TRAIN = inputs.MAX_SIZE_TEST = size["long"]
    inputs.RANDOM_FLIP = "none"
    config.MODEL.BACKBONE.FREEZE_AT = size["frozen"] + 1
    config.MODEL.RPN.POST_NMS_TOPK_TRAIN = config.MODEL.RPN.POST_NMS_TOPK_TEST = size["proposals"]
    config.MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE = size["samples"]
    model = build_model(config)
    weights = case.seeded_weights({name: x.shape for name, x in model.state_dict().items()})
    model.load_state_dict({name: torch.as_tensor(x) for name, x in weights.items()})
    DetectionCheckpointer(model, str(folder)).save("model")

    records = load_coco_json(str(folder / "data/train/boxes.json"), str(folder / "data/train"), "x")
    batch = [*map(DatasetMapper(config, True), filter_images_with_only_crowd_annotations(records))]
    return config, model, batch, [*map(DatasetMapper(config, False), records)]


def serve(folder, detector):
    """For the benchmark: trains or predicts once for each line that asks."""
    config, model, batch, _ = create_detector(folder, detector, case.SIZES["timed"])
    save_file(model.state_dict(), folder / "model.safetensors")
    config.SOLVER.BASE_LR = 0.0
    optimizer = build_optimizer(config, model)
    print("ready", flush=True)
    for line in sys.stdin:
        model.train(line == "train\n")
        with EventStorage(), torch.set_grad_enabled(model.training):
            outputs = model(batch)
            if model.training:
                optimizer.zero_grad()
                sum(outputs.values()).backward()
                optimizer.step()
        print("done", flush=True)


def run_detector(folder, detector, size_name):
    size = case.SIZES[size_name]
    config, model, batch, test_batch = create_detector(folder, detector, size)
    model.eval()
    found = stages(model, detector, batch)
    with torch.no_grad():
        results = model(test_batch)
    for index, result in enumerate(results):
        x = result["instances"]
        columns = x.pred_classes[:, None], x.scores[:, None], x.pred_boxes.tensor
        found[f"detections/{index}"] = torch.cat(columns, 1)

    optimizer = build_optimizer(config, model)
    multiplier = build_lr_scheduler(config, optimizer)._multiplier
    rates = [multiplier(step / config.SOLVER.MAX_ITER) for step in case.SCHEDULE_AT]
    found["schedule/rates"] = config.SOLVER.BASE_LR * torch.tensor(rates)
    config.SOLVER.BASE_LR = case.LEARNING_RATE
    if size_name in case.IN_FLOAT64:
        use_float64(config, model, batch)
    optimizer = build_optimizer(config, model)
    use_given_samples()
    model.train()
    with EventStorage():
        for step in range(size["steps"]):
            losses = model(batch)
            optimizer.zero_grad()
            sum(losses.values()).backward()
            if not step:
                grads = {n: x.grad for n, x in model.named_parameters() if x.requires_grad}
                save_file(model.state_dict() | grads, folder / "gradients.safetensors")
            optimizer.step()
            found |= {f"losses/{step}/{LOSSES[name]}": x.detach() for name, x in losses.items()}
    save_file(model.state_dict(), folder / "trained.safetensors")
    moments = {n: optimizer.state[x] for n, x in model.named_parameters() if x.requires_grad}
    moments = {name: x["momentum_buffer"] for name, x in moments.items()}
    save_file(model.state_dict() | moments, folder / "momentum.safetensors")
    np.savez(folder / "theirs.npz", **{name: x.numpy() for name, x in found.items()})
    classes = MetadataCatalog.get("coco_2017_val").thing_classes
    shapes = {name: list(x.shape) for name, x in model.state_dict().items()}
    described = {"shapes": shapes, "classes": classes, "trained": len(grads)}
    (folder / "model.json").write_text(json.dumps(described))


def caffe2_name(name):
    name = re.sub(r"^stem\.conv1\.norm", "res_conv1.norm", name).removeprefix("stem.")
    name = re.sub(r"(?<=\d)\.conv(\d)", lambda found: f".branch2{'_abc'[int(found[1])]}", name)
    renamed = {"shortcut": "branch1", "norm.weight": "bn.s", "norm.bias": "bn.b", "weight": "w"}
    for old, new in renamed.items():
        name = name.replace(old, new)
    return name.replace(".", "_")


@torch.no_grad()
def run_backbones(folder):
    """Writes a backbone in each of the zoo's two forms, and what Detectron2 makes of that file."""
    pixels = torch.as_tensor(np.random.default_rng(0).integers(256, size=(3, 64, 96), dtype="u1"))
    found = {"pixels": pixels.permute(1, 2, 0)[None].numpy()}
    for form in ("detectron2", "detectron2_torchvision"):
        config = zoo_config("retinanet")
        if form == "detectron2_torchvision":
            config.MODEL.RESNETS.STRIDE_IN_1X1 = False
            config.MODEL.PIXEL_MEAN = [123.675, 116.280, 103.530]
            config.MODEL.PIXEL_STD = [58.395, 57.120, 57.375]
        model = build_model(config)
        resnet = model.backbone.bottom_up
        saved = case.seeded_weights({name: x.shape for name, x in resnet.state_dict().items()})
        if form == "detectron2":
            saved = {caffe2_name(name): x for name, x in saved.items() if "running" not in name}
            saved |= {"fc1000_w": np.ones((1000, 8), "f4"), "conv1_b": np.ones(64, "f4")}
        else:
            saved |= {name: x + 0.1 for name, x in saved.items() if name.endswith("mean")}
            saved["stem.conv1.weight"] *= 60
            saved = {"model": saved, "__author__": "torchvision", "matching_heuristics": True}
        (folder / f"{form}.pkl").write_bytes(pickle.dumps(saved))
        DetectionCheckpointer(model).load(str(folder / f"{form}.pkl"))
        image = pixels.flip(0) if form == "detectron2" else pixels
        maps = resnet(model.preprocess_image([{"image": image}]).tensor)
        found[form] = maps["res5"].permute(0, 2, 3, 1).numpy()
    np.savez(folder / "theirs.npz", **found)


if __name__ == "__main__":
    if sys.argv[2] == "backbones":
        run_backbones(Path(sys.argv[1]))
    elif sys.argv[3] == "timed":
        serve(Path(sys.argv[1]), sys.argv[2])
    else:
        run_detector(Path(sys.argv[1]), *sys.argv[2:])
