"""The interface of vacancy/Synchronized-BatchNorm-PyTorch: replicas in threads of one process."""

from opbook.compat.sync_batchnorm.batchnorm import (
    SynchronizedBatchNorm1d,
    SynchronizedBatchNorm2d,
    SynchronizedBatchNorm3d,
    convert_model,
    patch_sync_batchnorm,
    set_sbn_eps_mode,
)
from opbook.compat.sync_batchnorm.replicate import (
    DataParallelWithCallback,
    patch_replication_callback,
)

__all__ = [
    "DataParallelWithCallback",
    "SynchronizedBatchNorm1d",
    "SynchronizedBatchNorm2d",
    "SynchronizedBatchNorm3d",
    "convert_model",
    "patch_replication_callback",
    "patch_sync_batchnorm",
    "set_sbn_eps_mode",
]
