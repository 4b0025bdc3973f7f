"""What a network's inverse can be trusted with, and what the network does to far-away inputs."""
