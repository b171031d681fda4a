"""Other libraries' model formats. `importing` reads them, and the two functions here write them."""

from plboost.interop.onnx_writer import to_onnx
from plboost.interop.xgboost_writer import to_xgboost

__all__ = ["to_onnx", "to_xgboost"]
