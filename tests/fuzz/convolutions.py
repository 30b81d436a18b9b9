"""Convolutions of channels-last images as NumPy's matrix products, one for each tap."""

import numpy as np


def _taps(padded, filters, stride):
    """Each tap, with the pixels that it meets."""
    windows = np.lib.stride_tricks.sliding_window_view(padded, filters.shape[:2], (1, 2), writeable=True)
    return [(tap, windows[:, ::stride, ::stride, :, *tap]) for tap in np.ndindex(filters.shape[:2])]


def _padded(x, pad):
    return np.pad(x, [(0, 0), (pad, pad), (pad, pad), (0, 0)])


def _by_group(x, groups):
    """[group, pixel, channel of the group]"""
    return x.reshape(-1, groups, x.shape[-1] // groups).swapaxes(0, 1)


def _joined(parts, shape):
    return parts.swapaxes(0, 1).reshape(*shape[:-1], -1)


def convolution(x, filters, stride, pad):
    groups, taps = x.shape[-1] // filters.shape[2], _taps(_padded(x, pad), filters, stride)
    if groups == x.shape[-1] == filters.shape[-1]:  # far quicker than so many small products
        return sum(pixels * filters[tap][0] for tap, pixels in taps)
    sums = sum(_by_group(pixels, groups) @ _by_group(filters[tap], groups) for tap, pixels in taps)
    return _joined(sums, taps[0][1].shape)


def convolution_gradients(x, filters, cotangent, pad):
    """Of the image and the filters, for a stride of 1."""
    groups, padded = x.shape[-1] // filters.shape[2], _padded(x, pad)
    given, of_image, of_filters = _by_group(cotangent, groups), np.zeros_like(padded), np.zeros_like(filters)
    for (tap, pixels), (_, sums) in zip(_taps(padded, filters, 1), _taps(of_image, filters, 1), strict=True):
        sums += _joined(given @ _by_group(filters[tap], groups).mT, sums.shape)
        of_filters[tap] = _joined(_by_group(pixels, groups).mT @ given, filters[tap].shape)
    return of_image[:, pad : pad + x.shape[1], pad : pad + x.shape[2]], of_filters
