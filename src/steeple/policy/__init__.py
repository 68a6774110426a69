"""The frozen acting function and its file. Needs NumPy, and neither JAX nor Gymnasium."""
