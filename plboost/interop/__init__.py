"""Other libraries' model formats. `api/importing.py` calls the readers, and these two functions write them."""

from plboost.interop.onnx_writer import to_onnx
from plboost.interop.xgboost_writer import to_xgboost

__all__ = ["to_onnx", "to_xgboost"]
