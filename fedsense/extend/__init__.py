"""What a plug-in needs: docs/research/plugins.md.

The names in `__all__` are public, and none needs PyTorch.
"""

from common.arrays import Arrays
from common.method import Method
from common.options import Options, option
from common.specs import ArraySpec, CountSpec
from common.steps import State, Step, Task, Total, Upload
from common.store.model_file import StoredModel
from fedsense.data.dataset import Dataset
from fedsense.extend.conformance import check_method

__all__ = [
    "ArraySpec",
    "Arrays",
    "CountSpec",
    "Dataset",
    "Method",
    "Options",
    "State",
    "Step",
    "StoredModel",
    "Task",
    "Total",
    "Upload",
    "check_method",
    "option",
]
