# ruff: noqa: I001 - grouped by what they are for

# Where data comes from
from .behaviour import BehaviourPolicy as BehaviourPolicy
from .generate import GeneratedData as GeneratedData
from .minari_io import MinariData as MinariData
from .logs.log import Log as Log
from .logs.options import ReadOptions as ReadOptions
from .logs.splitting import Split as Split

# Holding it against a stream's spaces
from .logs.fitting import (
    aligned as aligned,
    fitted as fitted,
    share_outside as share_outside,
)
from .logs.encoding import (
    Encoding as Encoding,
    StatedActions as StatedActions,
    describe_spaces as describe_spaces,
    spaces_of as spaces_of,
)
from .origin import require_same_task as require_same_task

# For readers of large files
from .logs.raw_table import Deferred as Deferred, RawTable as RawTable, require_room as require_room
from .logs.hdf5 import DatasetReader as DatasetReader, hdf5_arrays as hdf5_arrays, open_hdf5 as open_hdf5
from .minari_reading import read_minari as read_minari

# For what a stream derives from its data
from .logs.cache import cached_arrays as cached_arrays
