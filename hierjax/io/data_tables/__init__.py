"""Tables of examples to train on: their files, their header, their labels and their features."""
