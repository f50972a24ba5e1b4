/* Logical endpoints. Each id is ready at its second query, once its team is complete. */
#include "fake_switch.h"

#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter)

#define MOST_IDS 1024

typedef struct endpoint {
    CUlogicalEndpointProp described;
    unsigned joined;
    unsigned bound;
    int names;
} endpoint;

typedef struct name {
    bool reserved;
    bool imported;
    int queries;
    endpoint *endpoint;
    fake_object *memory; /* bound through this id */
} name;

static name names[MOST_IDS];
static uint32_t next_id = 7;

static name *name_of(CUlogicalEndpointId id, bool in_use) {
    INSIST(id < MOST_IDS && names[id].reserved && in_use == (names[id].endpoint != NULL));
    return &names[id];
}

static bool is_multicast(const endpoint *self) {
    return self->described.type == CU_LOGICAL_ENDPOINT_TYPE_MULTICAST;
}

CUresult cuLogicalEndpointIdReserve(CUlogicalEndpointId *baseLeId, cuuint32_t count) {
    FAKE_CALL
    *baseLeId = next_id;
    for (uint32_t i = 0; i < count; i++) {
        INSIST(next_id < MOST_IDS);
        names[next_id++].reserved = true;
        fake_switch.live++;
    }
    return CUDA_SUCCESS;
}

CUresult cuLogicalEndpointIdRelease(CUlogicalEndpointId baseLeId, cuuint32_t count) {
    FAKE_CALL
    for (uint32_t i = 0; i < count; i++) {
        name_of(baseLeId + i, false)->reserved = false;
        fake_switch.live--;
    }
    return CUDA_SUCCESS;
}

CUresult cuLogicalEndpointGetLimits(cuuint64_t *bindAlignment, cuuint64_t *maxSize,
                                    const CUlogicalEndpointProp *prop) {
    FAKE_CALL
    *bindAlignment = FAKE_ENDPOINT_PAGE;
    *maxSize = FAKE_ENDPOINT_MOST;
    return CUDA_SUCCESS;
}

CUresult cuLogicalEndpointCreate(CUlogicalEndpointId leId, const CUlogicalEndpointProp *prop) {
    FAKE_CALL
    INSIST(prop->size % FAKE_ENDPOINT_PAGE == 0 && prop->size <= FAKE_ENDPOINT_MOST);
    endpoint *made = calloc(1, sizeof *made);
    INSIST(made);
    *made = (endpoint){.described = *prop, .names = 1};
    made->joined = is_multicast(made) ? 0 : 1U << prop->unicast.device;
    *name_of(leId, false) = (name){.reserved = true, .endpoint = made};
    return CUDA_SUCCESS;
}

CUresult cuLogicalEndpointExport(void *handle, CUlogicalEndpointId leId,
                                 CUlogicalEndpointIpcHandleType handleType) {
    FAKE_CALL
    INSIST(name_of(leId, true)->endpoint->described.ipcHandleTypes & handleType);
    memset(handle, 0, sizeof(CUlogicalEndpointFabricHandle));
    memcpy(handle, &leId, sizeof leId);
    return CUDA_SUCCESS;
}

CUresult cuLogicalEndpointImport(CUlogicalEndpointId leId, const void *handle,
                                 CUlogicalEndpointIpcHandleType handleType) {
    FAKE_CALL
    CUlogicalEndpointId exported = 0;
    memcpy(&exported, handle, sizeof exported);
    endpoint *found = name_of(exported, true)->endpoint;
    found->names++;
    *name_of(leId, false) = (name){.reserved = true, .imported = true, .endpoint = found};
    return CUDA_SUCCESS;
}

CUresult cuLogicalEndpointAddDevice(CUlogicalEndpointId leId, CUdevice dev) {
    FAKE_CALL
    endpoint *self = name_of(leId, true)->endpoint;
    INSIST(is_multicast(self) && !(self->joined & 1U << dev));
    self->joined |= 1U << dev;
    return CUDA_SUCCESS;
}

CUresult cuLogicalEndpointQuery(CUlogicalEndpointId leId, cuuint32_t count, int *queryStatus) {
    FAKE_CALL
    INSIST(count == 1);
    name *id = name_of(leId, true);
    unsigned team = is_multicast(id->endpoint) ? id->endpoint->described.multicast.numDevices : 1;
    bool stalled = gpu == fake_switch.gpu && fake_switch.never_ready;
    id->queries += !stalled && (unsigned)__builtin_popcount(id->endpoint->joined) == team;
    *queryStatus = id->queries > 1;
    return CUDA_SUCCESS;
}

CUresult cuLogicalEndpointBindMem(CUlogicalEndpointId leId, CUdevice dev, cuuint64_t offset,
                                  CUmemGenericAllocationHandle memHandle, cuuint64_t memOffset,
                                  cuuint64_t size, unsigned long long flags) {
    FAKE_CALL
    name *id = name_of(leId, true);
    endpoint *self = id->endpoint;
    fake_object *memory = (fake_object *)memHandle;
    INSIST(id->queries > 1 && (is_multicast(self) || !id->imported));
    INSIST(memory->gpu == dev && (self->joined & ~self->bound & 1U << dev));
    INSIST(memory->handle_types & CU_MEM_HANDLE_TYPE_FABRIC);
    INSIST(offset == 0 && memOffset == 0 && size == memory->size && size == self->described.size);
    self->bound |= 1U << dev;
    id->memory = memory;
    memory->bindings++;
    return CUDA_SUCCESS;
}

CUresult cuLogicalEndpointDestroy(CUlogicalEndpointId leId) {
    FAKE_CALL
    name *id = name_of(leId, true);
    if (id->memory) {
        id->memory->bindings--;
        id->endpoint->bound &= ~(1U << id->memory->gpu);
    }
    if (--id->endpoint->names == 0) {
        free(id->endpoint);
    }
    *id = (name){.reserved = true};
    return CUDA_SUCCESS;
}

unsigned fake_switch_endpoint_reaches(uint32_t id) {
    INSIST(name_of(id, true)->queries > 1);
    return names[id].endpoint->bound;
}

// NOLINTEND(misc-unused-parameters,readability-non-const-parameter)
