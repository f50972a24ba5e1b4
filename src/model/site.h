/* Where a save works: the target's folder, and hidden files in it.
 *
 * A save holds a lock on an empty file, its claim, and the names of its other files start with the
 * claim's. Files whose claim is gone or unlocked belong to a save that has died. */
#ifndef WW_MODEL_SITE_H
#define WW_MODEL_SITE_H

#include "model/layout.h"

#include <dirent.h>
#include <sys/stat.h>

/* Then 8 digits for the target's name, and 16 at random. */
#define WW_CLAIM_PREFIX ".warpway-"
#define WW_CLAIM_LENGTH (sizeof WW_CLAIM_PREFIX - 1 + 8 + 16)

/* Start it with both descriptors at -1. */
typedef struct ww_site {
    char folder[PATH_MAX];
    int descriptor;
    bool makes_folder; /* set it first if that is wanted for one file too */
    bool made_folder;
    ww_file_name target; /* the file, or the index */
    bool replaces;
    struct stat old; /* whose owner and permissions the new files get, if it replaces any */

    char claim[WW_CLAIM_LENGTH + 1];
    int claim_descriptor;
    ww_shard_naming hidden;
    size_t file_count;
    bool sharded;
    bool exposed;  /* an index may list the hidden files */
    bool replaced; /* readers see the new checkpoint */
} ww_site;

/* Measures the layout, removes what dead saves have left, and creates the empty hidden files.
 * `path` is absolute. */
ww_status ww_site_open(ww_site *site, ww_layout *layout, const char *path);

/* Removes the hidden files, unless they are the checkpoint. It keeps this thread's last failure. */
void ww_site_close(ww_site *site);

typedef struct ww_site_path {
    char text[PATH_MAX + NAME_MAX + 2];
} ww_site_path;

ww_site_path ww_site_join(const ww_site *site, const char *name);

/* For the errno of a call on a file in the folder. */
ww_status ww_site_fail(const ww_site *site, const char *name, const char *action);

ww_status ww_site_create(int *descriptor, const ww_site *site, const char *name);

/* Unless `status` is a failure, gives the file its permissions and makes it durable. Closes it. */
ww_status ww_site_finish(const ww_site *site, const char *name, int descriptor, ww_status status);

/* Makes the folder's entries durable. */
ww_status ww_site_sync(const ww_site *site);

/* Writes the headers, and makes the hidden files durable. */
ww_status ww_site_seal(const ww_site *site, ww_layout *layout);

/* Puts them in the target's place. `timeout` bounds the wait for another save that is doing so. */
ww_status ww_site_commit(ww_site *site, const ww_layout *layout, double timeout);

/* What a commit of shards removes: files with these names, and these of the old index's files. */
int ww_has_usual_name(const struct dirent *entry);
bool ww_goes_with_index(const char *name);

ww_status ww_claim_take(ww_site *site);

/* One save at a time may rename a folder's shards. */
#define WW_LOCK_NAME WW_CLAIM_PREFIX "lock"
ww_status ww_claim_folder(int *descriptor, const ww_site *site, double timeout);

/* For either kind. */
void ww_claim_release(const ww_site *site, const char *name, int descriptor);

/* Removes the files of dead saves, as far as it can, except for those that the index lists. */
void ww_claims_sweep(const ww_site *site);

#endif
