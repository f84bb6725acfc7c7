//! Server-rendered HTML pages. They load no external resources, and only the file lookup needs
//! JavaScript.

mod entry;
mod error_page;
mod fork;
mod frame;
mod front;
mod issuer;
mod key_notices;
mod lists;
mod merkle_path;
mod paging;
mod parts;
mod search;
mod search_input;
mod timeline;

use actix_web::web::{self, ServiceConfig};

pub(super) use self::error_page::error_page;
use super::context::get_resource;

pub(super) fn configure(config: &mut ServiceConfig) {
    config
        .service(get_resource("/", front::get_front_page))
        .service(get_resource("/view/search", search::redirect_search))
        .service(get_resource("/view/entries", lists::get_entries_page))
        .service(get_resource("/view/entries/{id}", entry::get_entry_page))
        .service(get_resource("/view/issuers/{did}", issuer::get_issuer_page))
        .service(get_resource("/view/evidence", lists::get_evidence_page))
        .default_service(web::to(error_page::handle_unknown_path));
}
