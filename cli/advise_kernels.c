/* Gathers repeated launches into kernels. */
#include "advise_profile.h"

#include <stdlib.h>
#include <string.h>

int order_of(double first, double second) {
    if (!known(first) || !known(second)) {
        return known(first) - known(second);
    }
    return (first > second) - (first < second);
}

static int by_shape(const launch *one, const launch *other) {
    int order = strcmp(one->name, other->name);
    order = order ? order : order_of(one->readings.values[GRID], other->readings.values[GRID]);
    return order ? order : order_of(one->readings.values[BLOCK], other->readings.values[BLOCK]);
}

static int by_shape_and_time(const void *first, const void *second) {
    const launch *one = *(launch *const *)first;
    const launch *other = *(launch *const *)second;
    int order = by_shape(one, other);
    if (order == 0) {
        order = order_of(one->readings.values[DURATION], other->readings.values[DURATION]);
    }
    return order ? order : order_of((double)one->order, (double)other->order);
}

static int longest_first(const void *first, const void *second) {
    const kernel *one = first;
    const kernel *other = second;
    int order = order_of(other->total, one->total);
    return order ? order : order_of((double)one->order, (double)other->order);
}

/* One real launch speaks for all, since a mean of unlike launches describes none of them. */
static kernel summarise(launch *const *launches, size_t count) {
    kernel self = {.name = launches[0]->name, .order = SIZE_MAX, .shortest = NAN};
    const char *parameters = strrchr(self.name, '(');
    self.stem = parameters ? (size_t)(parameters - self.name) : strlen(self.name);
    double timed = 0;
    for (size_t i = 0; i < count; i++) {
        double time = self.longest = launches[i]->readings.values[DURATION];
        self.order = launches[i]->order < self.order ? launches[i]->order : self.order;
        self.launches += launches[i]->count;
        if (known(time)) {
            self.shortest = timed > 0 ? self.shortest : time;
            self.total += time * launches[i]->count;
            timed += launches[i]->count;
        }
    }
    size_t middle = 0;
    for (double passed = 0; middle + 1 < count; middle++) {
        double time = launches[middle]->readings.values[DURATION];
        passed += known(time) ? time * launches[middle]->count : 0;
        if (passed >= self.total / 2) {
            break;
        }
    }
    readings_complete(&launches[middle]->readings);
    self.values = launches[middle]->readings.values;
    self.mean = timed > 0 ? self.total / timed : NAN;
    self.total = self.mean * self.launches;
    return self;
}

bool profile_summarise(profile *self) {
    self->kernels = calloc(self->launch_count, sizeof *self->kernels);
    if (!self->kernels) {
        return false;
    }
    qsort((void *)self->launches, self->launch_count, sizeof(launch *), by_shape_and_time);
    for (size_t start = 0, end = 1; end <= self->launch_count; end++) {
        if (end == self->launch_count || by_shape(self->launches[start], self->launches[end])) {
            kernel added = summarise(self->launches + start, end - start);
            self->kernels[self->kernel_count++] = added;
            self->total += known(added.total) ? added.total : 0;
            start = end;
        }
    }
    qsort(self->kernels, self->kernel_count, sizeof *self->kernels, longest_first);
    return true;
}
