import numpy as np
import pytest
from PIL import Image

from hierjax import InputError
from hierjax.data.input_specs import spec_of
from hierjax.data.new_inputs import NewInputs


def test_a_custom_source_takes_arrays_but_no_photo_that_it_might_prepare_otherwise(tmp_path):
    pixels = np.arange(2 * 4 * 4 * 3, dtype=np.uint8).reshape(2, 4, 4, 3)
    np.savez(tmp_path / "a.npz", images=pixels, labels=[0, 1])
    names, found = zip(*NewInputs(tmp_path / "a.npz").like(spec_of(pixels[0])), strict=True)
    assert names == (f"{tmp_path}/a.npz:0", f"{tmp_path}/a.npz:1")
    np.testing.assert_array_equal(found, pixels)
    Image.fromarray(pixels[0]).save(tmp_path / "a.png")
    with pytest.raises(InputError, match=r"in an \.npy or \.npz file"):
        list(NewInputs(tmp_path / "a.png").like(spec_of(pixels[0])))
