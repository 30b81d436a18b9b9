"""Language models that run straight from their Hugging Face checkpoints."""

from ge.zoo.chat import Chat
from ge.zoo.decoder import Decoder
from ge.zoo.sampling import Sampler

__all__ = ["Chat", "Decoder", "Sampler"]
