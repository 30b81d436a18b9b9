"""A language model from Hugging Face to ONNX, through atc, to text through pyACL."""
