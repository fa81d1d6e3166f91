"""What hierjax stores: the formats, how they are written without loss, and their migrations."""
