/* Warpway moves data between storage and GPU memory, and says which path it took.
 *
 * Conventions of every header here:
 * - Outputs come first. A function that can fail returns a ww_status, and ww_error_message() then
 *   names the thing, the cause and the remedy.
 * - Option structs lead with their size: start from WW_OPTIONS(type). Zero means "not set", and a
 *   NULL pointer sets nothing.
 * - Every function may be called from many threads at once unless it says otherwise. An object
 *   must not be in use while it is destroyed; destroying NULL does nothing. */
#ifndef WARPWAY_H
#define WARPWAY_H

#include <warpway/attention.h>
#include <warpway/base.h>
#include <warpway/batch.h>
#include <warpway/checkpoint.h>
#include <warpway/context.h>
#include <warpway/doctor.h>
#include <warpway/dtype.h>
#include <warpway/endpoint.h>
#include <warpway/group.h>
#include <warpway/heap.h>
#include <warpway/heap_io.h>
#include <warpway/io.h>
#include <warpway/kv.h>
#include <warpway/memory.h>
#include <warpway/model.h>
#include <warpway/nic.h>
#include <warpway/pipeline.h>
#include <warpway/recipe.h>
#include <warpway/report.h>
#include <warpway/stream.h>
#include <warpway/team.h>
#include <warpway/text.h>
#include <warpway/transform.h>
#include <warpway/write_link.h>

#endif
