#include "paths/mlx5.h"

#include <infiniband/mlx5dv.h>

const char *ww_mlx5_syndrome_text(uint64_t syndrome) {
    switch (syndrome & 0xFF) {
    case MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR:
        return "local length error: the request is longer than the port carries";
    case MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR:
        return "local operation error: the adapter found the work request malformed";
    case MLX5_CQE_SYNDROME_LOCAL_PROT_ERR:
    case MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR:
        return "local protection error: the adapter cannot reach this PE's memory";
    case MLX5_CQE_SYNDROME_WR_FLUSH_ERR:
        return "request flushed: the connection had already failed";
    case MLX5_CQE_SYNDROME_BAD_RESP_ERR:
        return "bad response: the peer's answer does not fit the request";
    case MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR:
        return "remote invalid request: the peer does not accept this operation";
    case MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR:
        return "remote access error: the peer refused the key or the range";
    case MLX5_CQE_SYNDROME_REMOTE_OP_ERR:
    case MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR:
        return "remote operation error: the peer's adapter could not carry out the request";
    case MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR:
        return "retries exceeded: the peer does not answer";
    case MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR:
        return "retries exceeded: the peer is not ready to receive";
    default:
        return "the adapter wrote a completion of an unexpected kind";
    }
}
