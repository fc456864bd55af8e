"""A monocular depth network in ONNX Runtime."""

from typing import TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

from uav_follow.depth.parameters import PROFILES, ModelParameters
from uav_follow.errors import EnvironmentSetupError, InputFileError
from uav_follow.messages.picture import Image
from uav_follow.models.inference import ModelSession
from uav_follow.vision.tone_mapping import convert_to_bgr8

# Inverse depth with an unknown scale and shift, covering the whole image at any resolution.
Disparity: TypeAlias = NDArray[np.float32]

# The RGB mean and standard deviation for each value of `depth_pixels`.
_NORMALIZATIONS = {
    "unit": ((0.0, 0.0, 0.0), (1.0, 1.0, 1.0)),
    "centred": ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}


class DepthModel:
    """Maps an image to disparity. The constructor runs one inference, to reject an unusable model."""

    def __init__(self, parameters: ModelParameters) -> None:
        if parameters.unavailable_reason:
            raise EnvironmentSetupError(parameters.unavailable_reason)
        self._path = parameters.path
        self._session = ModelSession(self._path)
        self.provider = self._session.provider
        shapes = self._session.input_shapes
        if len(shapes) != 1 or len(shapes[0]) != 4 or shapes[0][1] != 3:
            raise InputFileError(
                f"the model {self._path} must take one 1 x 3 x height x width image, not {shapes}"
            )
        height, width = (
            side if isinstance(side, int) else parameters.depth_side_px for side in shapes[0][2:]
        )
        self._size = width, height
        profile = PROFILES.get(parameters.depth_model)
        pixels = _NORMALIZATIONS[profile.normalization if profile else parameters.depth_pixels]
        self._mean, self._std = 255 * np.array(pixels, np.float32)[..., None, None]
        self._is_output_distance = not profile and parameters.depth_output == "distance"
        self(np.zeros((height, width, 3), np.uint8))

    def __call__(self, image: Image) -> Disparity:
        rgb = convert_to_bgr8(_resize_image(image, self._size)).transpose(2, 0, 1)[::-1]
        pixels = np.ascontiguousarray((rgb - self._mean) / self._std)
        try:
            output = np.squeeze(self._session.run(pixels[None])[0]).astype(np.float32)
        except Exception as error:  # ONNX Runtime's errors share no narrower base class.
            raise InputFileError(f"the model {self._path} failed: {' '.join(str(error).split())}") from error
        if output.ndim != 2:
            raise InputFileError(f"the model {self._path} must output one depth map, not {output.shape}")
        if self._is_output_distance:
            return np.asarray(1 / np.where(output > 0, output, np.nan), np.float32)
        return output


def _resize_image(image: Image, size: tuple[int, int]) -> Image:
    # INTER_AREA is fast only for integer factors, so the image is first resampled to twice the size.
    doubled = cv2.resize(image, (2 * size[0], 2 * size[1]), interpolation=cv2.INTER_LINEAR)
    return np.asarray(cv2.resize(doubled, size, interpolation=cv2.INTER_AREA))
