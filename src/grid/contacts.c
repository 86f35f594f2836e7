#include "grid/contacts.h"

#include "base/files.h"
#include "base/log.h"
#include "trust/membership.h"

enum { BOOK_VERSION = 1, MOST_CONTACTS = 4096 };

static const char *book_path(upb_Arena *arena)
{
    return path_join(arena, membership_folder(arena), "contacts.json");
}

void contacts_load(Contacts *contacts)
{
    upb_Arena *arena = contacts->arena = upb_Arena_New();
    berth_buffer text = {0};
    berth_error ignored;
    berth_v1_AddressBook *book =
        file_read(book_path(arena), &text, &ignored)
            ? FROM_JSON(AddressBook, ((upb_StringView){text.data, text.size}), arena, &ignored)
            : NULL;
    berth_buffer_free(&text);
    bool is_usable = book && berth_v1_AddressBook_version(book) == BOOK_VERSION;
    contacts->book = is_usable ? book : berth_v1_AddressBook_new(arena);
    berth_v1_AddressBook_set_version(contacts->book, BOOK_VERSION);
}

void contacts_save(const Contacts *contacts)
{
    upb_Arena *arena = upb_Arena_New();
    berth_buffer text = {0};
    TO_JSON(AddressBook, contacts->book, &text);
    berth_error error;
    /* The folder is gone once the machine has left the grid. */
    if (file_status(membership_folder(arena)).is_folder &&
        !file_replace(book_path(arena), berth_buffer_bytes(&text), &error)) {
        log_warning("%s", error.message);
    }
    berth_buffer_free(&text);
    upb_Arena_Free(arena);
}

void contacts_free(Contacts *contacts)
{
    upb_Arena_Free(contacts->arena);
}

const berth_v1_Contact *contacts_find(const Contacts *contacts, upb_StringView member_id)
{
    size_t count = 0;
    const berth_v1_Contact *const *all = berth_v1_AddressBook_contacts(contacts->book, &count);
    for (size_t i = 0; i < count; i++) {
        if (upb_StringView_IsEqual(berth_v1_Contact_member_id(all[i]), member_id)) {
            return all[i];
        }
    }
    return NULL;
}

/* `with` may be NULL. The book moves to a new arena, so that changes leave nothing behind. */
static void replace(Contacts *contacts, upb_StringView member_id, const berth_v1_Contact *with)
{
    size_t count = 0;
    berth_v1_Contact **all = berth_v1_AddressBook_mutable_contacts(contacts->book, &count);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (!upb_StringView_IsEqual(berth_v1_Contact_member_id(all[i]), member_id)) {
            all[kept++] = all[i];
        }
    }
    all = berth_v1_AddressBook_resize_contacts(contacts->book, kept + (with != NULL),
                                               contacts->arena);
    if (with) {
        all[kept] = (berth_v1_Contact *)with;
    }
    upb_Arena *old = contacts->arena;
    contacts->arena = upb_Arena_New();
    contacts->book = BERTH_CLONE(AddressBook, contacts->book, contacts->arena);
    upb_Arena_Free(old);
}

static bool says_the_same(const berth_v1_Contact *one, const berth_v1_Contact *other)
{
    upb_Arena *arena = upb_Arena_New();
    berth_v1_Contact *twin = BERTH_CLONE(Contact, other, arena);
    berth_v1_Contact_set_since(twin, berth_v1_Contact_since(one));
    berth_bytes a = BERTH_ENCODE(Contact, one, arena);
    berth_bytes b = BERTH_ENCODE(Contact, twin, arena);
    bool is_same =
        upb_StringView_IsEqual((upb_StringView){a.data, a.size}, (upb_StringView){b.data, b.size});
    upb_Arena_Free(arena);
    return is_same;
}

bool contacts_learn(Contacts *contacts, const berth_v1_Contact *contact, bool is_first_hand)
{
    const berth_v1_Contact *known = contacts_find(contacts, berth_v1_Contact_member_id(contact));
    size_t count = 0;
    size_t addresses = 0;
    berth_v1_AddressBook_contacts(contacts->book, &count);
    berth_v1_Contact_addresses(contact, &addresses);
    bool is_news = known ? !says_the_same(known, contact) &&
                               (is_first_hand ||
                                berth_v1_Contact_since(contact) > berth_v1_Contact_since(known))
                         : count < MOST_CONTACTS;
    if (is_news && addresses <= MOST_ADDRESSES) {
        replace(contacts, berth_v1_Contact_member_id(contact), contact);
    }
    return is_news && addresses <= MOST_ADDRESSES;
}

void contacts_forget(Contacts *contacts, upb_StringView member_id)
{
    replace(contacts, member_id, NULL);
}
