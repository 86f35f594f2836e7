/* This node's models as its grid sees them: each with its digest and the gate's verdict, kept up to
 * date in the background. Everything here belongs to the loop's thread. */
#pragma once

#include "dispatch/core.h"

Offers *offers_open(Core *core);
void offers_close(Offers *offers);

/* Looks for changed files and changed memory. Call it about once a second. */
void offers_refresh(Offers *offers);
/* The settings or the engines have changed, so every verdict is due again. */
void offers_doubt(Offers *offers);

/* Adds the capabilities, and the inventory if that has changed since the last call. */
void offers_describe(Offers *offers, berth_v1_Announcement *state, upb_Arena *arena);

/* Good until control returns to the loop. NULL for a model whose digest is not known yet. */
const berth_v1_Offer *offers_find(const Offers *offers, upb_StringView name);

/* A copy of a catalog's model with its digest and its files' hashes; NULL until they are known. */
const berth_v1_Model *offers_identify(Offers *offers, const berth_v1_Model *model,
                                      upb_Arena *arena);

/* Why a model that runs so is not for other nodes, or NULL. */
const char *offers_withhold(const Offers *offers, const berth_v1_Placement *placement);
