"""From files to tensors, and the encoders for them. Nothing here knows of episodes or methods."""
