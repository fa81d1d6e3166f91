"""RetinaNet, Faster R-CNN and DETR, each with its losses and candidate boxes."""
