"""Users' own tasks, scores and backbones: loading, registering and hashing them."""
