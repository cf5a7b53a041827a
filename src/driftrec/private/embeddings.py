"""Vectors for items, from pretrained networks. A model is a name on Hugging Face, or a local folder."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from driftrec.compiled import Array
from driftrec.engine.engine import Progress
from driftrec.errors import InputError, SettingError, needs_extra, quoted

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGE_MODEL = "timm/vgg16.tv_in1k"
TEXT_MODEL = "Xenova/all-MiniLM-L6-v2"
AT_ONCE = 16
LONGEST_TEXT = 128  # tokens

File: TypeAlias = str | os.PathLike[str]


def read_picture(path: File) -> "Image":
    """Upright and in RGB, with white where it was transparent."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as stored:
            picture = ImageOps.exif_transpose(stored).convert("RGBA")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or "it is not an image that Pillow can read"
        raise InputError(f"Cannot read the image {path}: {cause}.") from None
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")


def embed_images(
    images: Iterable[File | Iterable[File]], model: str = IMAGE_MODEL, progress: Progress | None = None
) -> Array:
    """For each item's image or images, the mean of the last layer of one of timm's networks."""
    lists = [[each] if isinstance(each, str | os.PathLike) else list(each) for each in images]
    if not lists or not all(lists):
        raise InputError("Each item needs at least one image.")
    files = [file for each in lists for file in each]
    for file in files:
        if not Path(file).is_file():
            raise InputError(f"There is no image file {file}. Paths are local, and relative to the catalogue.")
    with needs_extra("images", "Embedding images"):
        import timm
        import torch
    place = "local-dir:" if Path(model).is_dir() else "hf-hub:" if "/" in model else ""
    network = _loaded(model, lambda: timm.create_model(place + model, pretrained=True).eval())
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))

    def embed(batch: Sequence[File]) -> Any:
        with torch.inference_mode():
            return network(torch.stack([prepare(read_picture(file)) for file in batch])).numpy()

    counts = np.array([len(each) for each in lists])
    return np.asarray(np.add.reduceat(_in_batches(files, embed, progress), counts.cumsum() - counts) / counts[:, None])


def embed_texts(texts: Iterable[str], model: str = TEXT_MODEL, progress: Progress | None = None) -> Array:
    """A unit vector for each text, from a sentence encoder that has `tokenizer.json` and `onnx/model.onnx`."""
    texts = list(map(str, texts))
    if not texts:
        raise InputError("There are no texts to embed.")
    with needs_extra("text", "Embedding titles"):
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Padding, Tokenizer, Truncation

    def file(name: str) -> str:
        return str(Path(model, name) if Path(model).is_dir() else hf_hub_download(model, name))

    tokenizer = _loaded(model, lambda: Tokenizer.from_file(file("tokenizer.json")).compile())
    network = _loaded(model, lambda: onnxruntime.InferenceSession(file("onnx/model.onnx")))
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}

    def embed(batch: Sequence[str]) -> Any:
        encoded = tokenizer.encode_batch(batch, padding=Padding(), truncation=Truncation(LONGEST_TEXT))
        inputs = {
            name: np.array([getattr(each, field) for each in encoded], np.int64) for name, field in fields.items()
        }
        tokens = network.run(None, {wanted.name: inputs[wanted.name] for wanted in network.get_inputs()})[0]
        sums = np.einsum("itf,it->if", tokens, inputs["attention_mask"])
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    return _in_batches(texts, embed, progress)


def _loaded(model: str, load: Any) -> Any:
    try:
        return load()
    except Exception as error:  # These libraries share no class of error.
        reason = str(error).strip().partition("\n")[0]
        raise SettingError(
            f"Cannot load the model {quoted(model)}. Check its name, and the network. {reason}"
        ) from None


def _in_batches(inputs: Sequence[Any], embed: Any, progress: Progress | None) -> Array:
    parts = []
    for start in range(0, len(inputs), AT_ONCE):
        parts.append(embed(inputs[start : start + AT_ONCE]))
        if progress:
            progress(len(parts[-1]))
    return np.concatenate(parts)
