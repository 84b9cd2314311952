"""Pictures: reading, preprocessing and backbones."""
