"""Runs beside PyTorch: what DETR gives in `transformers`, in float64.

python -m tests.compare.detr_side SOURCE BATCH.npz RESULTS.npz
"""

import sys

import numpy as np
import torch
import transformers as hf
from transformers.image_transforms import corners_to_center_format


def inputs_of(batch, source):
    """Their own processor normalises and pads the images."""
    sizes = batch["sizes"].astype(int)
    images = [x[:height, :width] for x, (width, height) in zip(batch["images"], sizes, strict=True)]
    canvas = dict(zip(("height", "width"), batch["images"].shape[1:3], strict=True))
    processor = hf.DetrImageProcessor.from_pretrained(source)
    return processor(images, do_resize=False, pad_size=canvas, return_tensors="pt")


def labels_of(batch):
    for boxes, labels, size in zip(batch["boxes"], batch["labels"], batch["sizes"], strict=True):
        fractions = torch.tensor(boxes[labels >= 0] / np.tile(size, 2), dtype=torch.float64)
        classes = torch.tensor(labels[labels >= 0], dtype=torch.long)
        yield {"boxes": corners_to_center_format(fractions), "class_labels": classes}


def layer_loss(model, hidden, labels):
    """Their `auxiliary_loss=True` would feed each layer's normalised output to the next layer."""
    hidden = model.model.decoder.layernorm(hidden)
    logits, boxes = model.class_labels_classifier(hidden), model.bbox_predictor(hidden).sigmoid()
    return model.loss_function(logits, labels, "cpu", boxes, model.config)[0]


@torch.no_grad()
def main(source, batch_file, results_file):
    hf.logging.set_verbosity_error()
    batch = dict(np.load(batch_file))
    model = hf.DetrForObjectDetection.from_pretrained(source, use_pretrained_backbone=False)
    model = model.double().eval()
    inputs, labels = inputs_of(batch, source), list(labels_of(batch))
    inputs["pixel_values"] = inputs["pixel_values"].double()
    torch.set_default_dtype(torch.float64)
    outputs = model(**inputs, labels=labels, output_hidden_states=True)
    loss = outputs.loss + sum(
        layer_loss(model, hidden, labels) for hidden in outputs.decoder_hidden_states[1:-1]
    )
    terms = {name: outputs.loss_dict[name] for name in ("loss_ce", "loss_bbox", "loss_giou")}
    found = {"logits": outputs.logits, "boxes": outputs.pred_boxes, "loss": loss, **terms}
    np.savez(results_file, **{name: x.numpy() for name, x in found.items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
