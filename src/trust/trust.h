/* This machine's membership of a grid and its named API keys, as stored under BERTH_HOME. Commands
 * change the files, and a running node notices. A Trust belongs to one thread. */
#pragma once

#include "base/schema.h"

#include <berth/v1/trust.upb.h>

typedef struct Trust Trust;

/* Fails if a file is damaged, or from a newer Berth. */
Trust *trust_open(berth_error *error);
void trust_close(Trust *trust);

/* Reads the files again if they have changed, which takes a few stat() calls to find out. A faulty
 * one is logged, and what was known stays. */
void trust_refresh(Trust *trust);
/* Goes up with each change, after which the results of the three below are no longer good. */
uint64_t trust_revision(const Trust *trust);

/* All three are NULL or empty outside a grid. The roster's signature has been checked. */
const berth_v1_Identity *trust_identity(const Trust *trust);
const berth_v1_Roster *trust_roster(const Trust *trust);
berth_bytes trust_signed_roster(const Trust *trust);

/* Takes and stores another node's roster, if it is the authority's and newer. Returns whether. */
bool trust_adopt(Trust *trust, berth_bytes signed_roster);

/* Whether every caller needs an API key. */
bool trust_requires_key(const Trust *trust);
/* The named key, the grid's or this machine's, with that hash. Good until the next change. */
const berth_v1_ApiKey *trust_find_key(const Trust *trust, const char *sha256);
