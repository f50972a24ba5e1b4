/* What is particular to reliable connections: cards, and the registration of memory. */
#include "rig.h"

#include "platform/gpu_rdma.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A GPU whose heap is host memory, and whose dma-buf no adapter takes. */
struct ww_gpu {
    ww_gpu_info info;
    bool orders_writes;
    int exported;
};

// NOLINTBEGIN(bugprone-reserved-identifier,misc-use-internal-linkage,misc-unused-parameters)
const ww_gpu_info *__wrap_ww_gpu_about(const ww_gpu *gpu) {
    return &gpu->info;
}

ww_status __wrap_ww_gpu_rdma_check_order(const ww_gpu *gpu) {
    return gpu->orders_writes ? WW_OK : ww_fail(WW_ERR_UNAVAILABLE, "no order");
}

ww_status __wrap_ww_gpu_rdma_export(int *descriptor, ww_gpu *gpu, void *memory, uint64_t size) {
    (void)memory;
    (void)size;
    *descriptor = gpu->exported = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return WW_OK;
}
// NOLINTEND(bugprone-reserved-identifier,misc-use-internal-linkage,misc-unused-parameters)

static void assert_rejected(end *self, const ww_wire_card *card, const ww_wire_ends *ends,
                            const char *words) {
    assert_int_not_equal(tested->connect(self->wire, 0, card, ends), WW_OK);
    assert_says(ww_error_message(), words);
}

static void a_card_that_does_not_fit_is_named(void **state) {
    end *self = *state;
    ww_wire_ends ends = {0};
    end_plan(self, 0, 1, HEAP_SIZE);
    assert_ok(end_open(self));
    assert_ok(tested->prepare(&ends, self->wire, 0));
    const ww_wire_card own = self->wire->card;
    ww_wire_card card = own;
    card.ethernet = !own.ethernet;
    assert_rejected(self, &card, &ends, "link layers differ");
    card = own;
    card.gid_type = own.gid_type == WW_GID_ROCE_V1 ? WW_GID_ROCE_V2 : WW_GID_ROCE_V1;
    assert_rejected(self, &card, &ends, ww_gid_type_name(card.gid_type));
    card = own;
    card.gid[10] ^= 0xff;
    if (own.gid_type == WW_GID_ROCE_V2 && own.gid[10] == 0xff && !own.gid[0]) {
        assert_rejected(self, &card, &ends, "IPv6");
    }
    memset(card.gid, 0, sizeof card.gid);
    card.lid = 0;
    assert_rejected(self, &card, &ends, "no address");
    memset(&card, 0xff, sizeof card);
    assert_rejected(self, &card, &ends, "no RDMA port");
    ww_wire_ends wrong = ends;
    wrong.count = UINT32_MAX;
    assert_rejected(self, &own, &wrong, "counts of queue pairs");
    wrong = ends;
    wrong.numbers[1] = UINT32_MAX;
    assert_rejected(self, &own, &wrong, "24 bits");
    assert_int_equal(end_send(self, 0, (note){0}, NULL, NULL), WW_ERR_INVALID);
}

static void assert_writes(end *ends, char *local, uint32_t size) {
    ticket done = {0};
    assert_ok(end_transfer(ends, (ww_rdma){WW_RDMA_WRITE, 1, 0, size, local, 0, 0}, &done));
    assert_true(settle(ends, 2) && done.good);
    assert_true(has_pattern(ends[1].options.heap, size, 1));
}

/* As toward perftest: one queue pair, no messages, no reads, and here a small MTU. */
static void a_plain_peer_gets_the_smaller_mtu(void **state) {
    end *ends = *state;
    if (tested != &ww_wire_verbs) {
        skip();
    }
    for (int i = 0; i < 2; i++) {
        end_plan(&ends[i], i, 2, HEAP_SIZE);
        ends[i].options.messages = false;
        ends[i].options.queue_pairs = 1;
        assert_ok(end_open(&ends[i]));
    }
    ends[1].wire->card.mtu = 256;
    ends[1].wire->card.reads = 0;
    assert_ok(connect_ends(&ends[0], &ends[1]));
    pattern(ends[0].options.heap, 10000, 1);
    assert_writes(ends, ends[0].options.heap, 10000);
    assert_int_equal(end_send(ends, 1, (note){0}, NULL, NULL), WW_ERR_INVALID);
}

static void skip_without_a_driver(void) {
    if (tested != &ww_wire_verbs || is_on_software_nic()) {
        skip();
    }
}

static void assert_has_only_messages(end *self) {
    ticket done = {0};
    assert_false(self->wire->card.registered);
    assert_ok(connect_ends(self, self));
    assert_int_equal(end_transfer(self, (ww_rdma){.size = 8}, &done), WW_ERR_UNAVAILABLE);
    assert_ok(end_transfer(self, (ww_rdma){.size = 0}, &done));
    assert_ok(end_send(self, 0, (note){0}, NULL, NULL));
    assert_true(settle(self, 1));
    assert_string_equal(self->reason, "");
    assert_true(drive(self, 1, &self->arrived, 1));
}

/* Root is not held to the limit while it has this capability. A device that is open refuses work
 * after any change. */
static void allow_any_locking(bool allowed) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2];
    assert_int_equal(syscall(SYS_capget, &header, sets), 0);
    sets[0].effective = sets[0].permitted & ~(allowed ? 0 : CAP_TO_MASK(CAP_IPC_LOCK));
    assert_int_equal(syscall(SYS_capset, &header, sets), 0);
}

static ww_status open_with_locked_memory(end *self, rlim_t bytes) {
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_MEMLOCK, &limit), 0);
    assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){bytes, limit.rlim_max}), 0);
    ww_status status = end_open(self);
    setrlimit(RLIMIT_MEMLOCK, &limit);
    return status;
}

static void too_little_locked_memory_is_explained(void **state) {
    end *self = *state;
    skip_without_a_driver();
    allow_any_locking(false);
    end_plan(self, 0, 1, 4 * WW_MIB);
    assert_int_equal(open_with_locked_memory(self, WW_MIB), WW_ERR_NO_MEMORY);
    assert_says(ww_error_message(), "memory registration");
    assert_says(ww_error_message(), "ulimit -l");
    assert_ok(open_with_locked_memory(self, 8 * WW_MIB));
    assert_says(self->wire->unregistered, "ulimit -l");
    assert_has_only_messages(self);
    allow_any_locking(true);
}

static void a_gpu_heap_that_cannot_be_registered_says_why(void **state) {
    end *ends = *state;
    skip_without_a_driver();
    static ww_gpu gpus[] = {{.orders_writes = false}, {.orders_writes = true}};
    for (int i = 0; i < 2; i++) {
        end_plan(&ends[i], 0, 1, HEAP_SIZE);
        ends[i].options.gpu = &gpus[i];
        assert_int_equal(mprotect(ends[i].options.heap, HEAP_SIZE, PROT_NONE), 0);
        assert_ok(end_open(&ends[i]));
    }
    assert_int_equal(fcntl(gpus[1].exported, F_GETFD), -1);
    assert_string_equal(ends[0].wire->unregistered, "no order");
    assert_says(ends[1].wire->unregistered, "by dma-buf (");
    assert_says(ends[1].wire->unregistered, "by nvidia_peermem (");
    assert_has_only_messages(&ends[1]);
}

static void the_processor_never_reads_a_gpu_heap(void **state) {
    end *ends = *state;
    skip_without_a_driver();
    static ww_gpu gpu = {.orders_writes = true};
    for (int i = 0; i < 2; i++) {
        end_plan(&ends[i], i, 2, HEAP_SIZE);
        ends[i].options.gpu = &gpu;
        assert_ok(end_open(&ends[i]));
    }
    assert_says(ends->wire->description, "nvidia_peermem");
    assert_ok(connect_ends(&ends[0], &ends[1]));
    pattern(ends->options.heap, 8, 1);
    assert_int_equal(mprotect(ends->options.heap, HEAP_SIZE, PROT_NONE), 0);
    assert_writes(ends, ends->options.heap, 8);
}

int test_verbs(void) {
    const struct CMUnitTest verbs[] = {WIRE_TEST(a_card_that_does_not_fit_is_named),
                                       WIRE_TEST(a_plain_peer_gets_the_smaller_mtu),
                                       WIRE_TEST(too_little_locked_memory_is_explained),
                                       WIRE_TEST(a_gpu_heap_that_cannot_be_registered_says_why),
                                       WIRE_TEST(the_processor_never_reads_a_gpu_heap)};
    return cmocka_run_group_tests(verbs, NULL, NULL);
}
