/* What this machine can do, and what stands in the way. */
#ifndef WARPWAY_DOCTOR_H
#define WARPWAY_DOCTOR_H

#include <warpway/context.h>

#endif
