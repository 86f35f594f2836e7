/* A member that is away is dialed wherever it may be: where it last listened, where the token said,
 * and where the LAN or Tailscale says. */
#include "grid/grid_private.h"

#include "base/sockets.h"
#include "grid/address.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { FIRST_PAUSE_MS = 1000, LONGEST_PAUSE_MS = 30000, LOOK_AT_SELF_MS = 5000 };

struct Scouting {
    uv_work_t work;
    Grid *grid; /* NULL once that has closed. */
    List member_ids;
    List addresses;
};

static void free_texts(List *texts)
{
    for (size_t i = 0; i < texts->count; i++) {
        free(texts->items[i]);
    }
    list_free(texts);
}

static void scout(uv_work_t *work)
{
    Scouting *scouting = (Scouting *)work;
    sessions_scout(&scouting->member_ids, &scouting->addresses);
}

static void on_scouted(uv_work_t *work, int status)
{
    Scouting *scouting = (Scouting *)work;
    Grid *grid = scouting->grid;
    free_texts(&scouting->member_ids);
    free_texts(grid ? &grid->search.scouted : &scouting->addresses);
    if (grid) {
        grid->search.scouted = scouting->addresses;
        grid->search.scouting = NULL;
        grid_hasten(grid);
    }
    free(scouting);
}

static void ask_around(Grid *grid, const List *away)
{
    Search *search = &grid->search;
    if (!search->tailscale || search->scouting || uv_now(grid->loop) < search->next_ask) {
        return;
    }
    search->next_ask = uv_now(grid->loop) + search->pause_ms;
    search->pause_ms =
        2 * search->pause_ms < LONGEST_PAUSE_MS ? 2 * search->pause_ms : LONGEST_PAUSE_MS;
    tailscale_ask(search->tailscale);
    search->scouting = BERTH_NEW(Scouting);
    search->scouting->grid = grid;
    for (size_t i = 0; i < away->count; i++) {
        upb_StringView id = berth_v1_Member_id(away->items[i]);
        list_add(&search->scouting->member_ids, strndup(id.data, id.size));
    }
    uv_queue_work(grid->loop, &search->scouting->work, scout, on_scouted);
}

static void add_texts(List *list, const upb_StringView *texts, size_t count, upb_Arena *arena)
{
    for (size_t i = 0; i < count; i++) {
        list_add(list, (void *)berth_text_copy(arena, texts[i]).data);
    }
}

static void list_whereabouts(const Grid *grid, const berth_v1_Member *member, List *addresses,
                             upb_Arena *arena)
{
    const berth_v1_Contact *contact = contacts_find(&grid->contacts, berth_v1_Member_id(member));
    size_t count = 0;
    const upb_StringView *known = contact ? berth_v1_Contact_addresses(contact, &count) : NULL;
    add_texts(addresses, known, count, arena);
    if (!grid->search.tailscale) {
        return;
    }
    const char *last = count ? addresses->items[addresses->count - 1] : "";
    List hosts = {0};
    tailscale_find(grid->search.tailscale, berth_v1_Member_name(member), arena, &hosts);
    if (contact) {
        tailscale_find(grid->search.tailscale, berth_v1_Contact_hostname(contact), arena, &hosts);
    }
    for (size_t i = 0; i < hosts.count; i++) {
        list_add(addresses, (void *)address_at(strchr(last, ':') ? last : USUAL_GRID_LISTEN,
                                               hosts.items[i], arena));
    }
    list_free(&hosts);
}

static void share(Grid *grid, const berth_v1_AddressBook *news, upb_Arena *arena)
{
    /* A guest leaves the file to the node that runs beside it. */
    if (grid->board.listen || !contacts_find(&grid->contacts, grid_member_id(grid))) {
        contacts_save(&grid->contacts);
    }
    berth_v1_Notice *notice = berth_v1_Notice_new(arena);
    berth_v1_Notice_set_address_book(notice, (berth_v1_AddressBook *)news);
    grid_tell(grid, NULL, notice);
}

static void look_at_self(Grid *grid, upb_Arena *arena)
{
    berth_v1_AddressBook *news = berth_v1_AddressBook_new(arena);
    berth_v1_Contact *own = berth_v1_AddressBook_add_contacts(news, arena);
    berth_v1_Contact_set_node(own, berth_v1_Greeting_node(grid->board.greeting));
    berth_v1_Contact_set_member_id(own, grid_member_id(grid));
    berth_v1_Contact_set_hostname(own, berth_text(machine_name(arena)));
    berth_v1_Contact_set_since(own, (uint64_t)time(NULL));
    List addresses = {0};
    address_list_own(grid->board.listen, arena, &addresses);
    for (size_t i = 0; i < addresses.count && i < MOST_ADDRESSES; i++) {
        berth_v1_Contact_add_addresses(own, berth_text(addresses.items[i]), arena);
    }
    list_free(&addresses);
    if (contacts_learn(&grid->contacts, own, true)) {
        share(grid, news, arena);
        search_hasten(grid);
    }
    grid->search.next_look_at_self = uv_now(grid->loop) + LOOK_AT_SELF_MS;
}

void search_step(Grid *grid)
{
    upb_Arena *arena = upb_Arena_New();
    if (grid->board.listen && uv_now(grid->loop) >= grid->search.next_look_at_self) {
        look_at_self(grid, arena);
    }
    List away = {0};
    List addresses = {0};
    size_t count = 0;
    const berth_v1_Member *const *members = berth_v1_Roster_members(grid->board.roster, &count);
    for (size_t i = 0; i < count; i++) {
        upb_StringView id = berth_v1_Member_id(members[i]);
        bool is_this_node = grid->board.listen && upb_StringView_IsEqual(id, grid_member_id(grid));
        if (!is_this_node && !peers_find_member(grid, id)) {
            list_add(&away, (void *)members[i]);
            list_whereabouts(grid, members[i], &addresses, arena);
        }
    }
    if (away.count) {
        const upb_StringView *given = berth_v1_Identity_addresses(grid->board.identity, &count);
        add_texts(&addresses, given, count, arena);
        for (size_t i = 0; i < grid->search.scouted.count; i++) {
            list_add(&addresses, grid->search.scouted.items[i]);
        }
        ask_around(grid, &away);
    }
    switchboard_dial(&grid->board, &addresses);
    list_free(&addresses);
    list_free(&away);
    upb_Arena_Free(arena);
}

void search_hasten(Grid *grid)
{
    grid->search.pause_ms = FIRST_PAUSE_MS;
    grid->search.next_ask = 0;
}

void search_learn(Grid *grid, const berth_v1_AddressBook *book, upb_StringView from_member)
{
    upb_Arena *arena = upb_Arena_New();
    berth_v1_AddressBook *news = berth_v1_AddressBook_new(arena);
    size_t learned = 0;
    size_t count = 0;
    const berth_v1_Contact *const *all = berth_v1_AddressBook_contacts(book, &count);
    for (size_t i = 0; i < count; i++) {
        upb_StringView id = berth_v1_Contact_member_id(all[i]);
        bool is_first_hand = upb_StringView_IsEqual(id, from_member);
        bool is_own = upb_StringView_IsEqual(id, grid_member_id(grid));
        /* A member that is here speaks for itself. */
        bool counts = is_first_hand ? !(is_own && grid->board.listen)
                                    : !is_own && !peers_find_member(grid, id);
        if (counts && contacts_learn(&grid->contacts, all[i], is_first_hand)) {
            berth_v1_AddressBook_resize_contacts(news, learned + 1, arena)[learned] =
                (berth_v1_Contact *)all[i];
            learned++;
        }
    }
    if (learned) {
        share(grid, news, arena);
        grid_hasten(grid);
    }
    upb_Arena_Free(arena);
}

static void on_tailscale(void *owner)
{
    grid_hasten(owner);
}

void search_open(Grid *grid, bool discovers)
{
    contacts_load(&grid->contacts);
    grid->search.tailscale = discovers ? tailscale_open(grid->loop, on_tailscale, grid) : NULL;
    search_hasten(grid);
    search_step(grid);
}

void search_close(Grid *grid)
{
    /* Its own entry tells programs on this machine that there is a node to wait for. */
    if (grid->board.listen && grid_is_current(grid)) {
        contacts_forget(&grid->contacts, grid_member_id(grid));
        contacts_save(&grid->contacts);
    }
    contacts_free(&grid->contacts);
    if (grid->search.tailscale) {
        tailscale_close(grid->search.tailscale);
    }
    if (grid->search.scouting) {
        grid->search.scouting->grid = NULL;
    }
    free_texts(&grid->search.scouted);
}
