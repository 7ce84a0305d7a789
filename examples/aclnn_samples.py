"""The sample calls of CANN's aclnnUnfoldGrad and aclnnReluGradV3, and one that it refuses."""

import mindspore as ms
import numpy as np

from ms_ops import aclnn


def main() -> None:
    grad_out = ms.Tensor(np.arange(1, 19, dtype=np.float32).reshape(3, 2, 3))
    workspace, executor = aclnn.unfold_grad_get_workspace_size(grad_out, [8, 2], 0, 3, 2)
    print(f"UnfoldGrad, with {workspace} bytes of workspace:\n{aclnn.unfold_grad(executor)}")

    x = ms.Tensor(
        [[1, -2, 3, -4], [0, 6, -7, 8], [-9, 10, 11, -12], [13, -14, -15, 16]], ms.float32
    )
    workspace, executor = aclnn.relu_grad_v3_get_workspace_size(x, ms.ops.ones((4, 4)) * 0.25)
    print(f"ReluGradV3, with {workspace} bytes of workspace:\n{aclnn.relu_grad_v3(executor)}")

    try:
        aclnn.relu_grad_v3_get_workspace_size(x, ms.ops.ones(4))
    except aclnn.AclnnError as error:
        print(f"Refused with status {error.status}: {error}")


if __name__ == "__main__":
    main()
