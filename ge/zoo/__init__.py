"""Language models that run straight from their Hugging Face checkpoints."""

from ge.zoo.decoder import Decoder

__all__ = ["Decoder"]
