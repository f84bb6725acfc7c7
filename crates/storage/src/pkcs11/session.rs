//! A logged-in session with the token that stores a key. Every call here may block indefinitely.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use cedulon_core::format::PublicKey;
use cryptoki::{
    context::{CInitializeArgs, CInitializeFlags, Pkcs11},
    error::{Error, RvError},
    mechanism::{
        Mechanism,
        eddsa::{EddsaParams, EddsaSignatureScheme},
    },
    object::{Attribute, AttributeType, KeyType, ObjectClass, ObjectHandle},
    session::{Session, UserType},
    slot::Slot,
    types::AuthPin,
};
use parking_lot::Mutex;
use zeroize::Zeroizing;

use super::{
    TokenError,
    uri::{Pin, Uri},
};
use crate::disk;

const MAX_PIN_FILE_BYTES: u64 = 4096;

/// A session, and the handle of a private key in it.
type KeySession = (Session, ObjectHandle);
/// The sessions of one module, by connection id.
type ModuleSessions = BTreeMap<u64, KeySession>;

/// Every open session, by module path.
///
/// A module reuses handles after an outage, so a stale handle may name another key's session or
/// object. All of a module's sessions are therefore closed together, before any is reopened. The
/// lock also excludes other calls while a module is initialized or finalized.
static SESSIONS: Mutex<BTreeMap<PathBuf, ModuleSessions>> = Mutex::new(BTreeMap::new());
static NEXT_CONNECTION_ID: AtomicU64 = AtomicU64::new(0);

pub(super) struct Connection {
    id: u64,
    uri: Uri,
    /// The module's path with links resolved, since two paths can load one module.
    module_path: PathBuf,
    library: Option<Pkcs11>,
    /// Tokens lock after a few wrong PINs, so a rejected PIN is not retried.
    rejected_pin: Option<Zeroizing<String>>,
}

impl Connection {
    pub(super) fn new(uri: Uri) -> Self {
        Self {
            id: NEXT_CONNECTION_ID.fetch_add(1, Relaxed),
            module_path: (uri.module.canonicalize()).unwrap_or_else(|_| uri.module.clone()),
            uri,
            library: None,
            rejected_pin: None,
        }
    }

    pub(super) fn read_public_key(&mut self) -> Result<PublicKey, TokenError> {
        let mut modules = SESSIONS.lock();
        let sessions = modules.entry(self.module_path.clone()).or_default();
        let (session, _) = &*sessions.entry(self.id).or_insert(self.connect()?);
        let public_key_handle = find_key_object(session, &self.uri, ObjectClass::PUBLIC_KEY)?;
        let point = match &session.get_attributes(public_key_handle, &[AttributeType::EcPoint])?[..]
        {
            // The standard wraps the point in a DER OCTET STRING, and some tokens do not.
            [Attribute::EcPoint(point)] => match &point[..] {
                [0x04, 32, wrapped @ ..] if wrapped.len() == 32 => wrapped.try_into().ok(),
                bare => bare.try_into().ok(),
            },
            _ => None,
        };
        point.map(PublicKey::Ed25519).ok_or(TokenError::NoKey)
    }

    /// Returns a signature of `message` that verifies under `public_key`. Reconnects once after a
    /// failure, since a restarted token has lost its sessions.
    pub(super) fn sign(
        &mut self,
        public_key: &PublicKey,
        message: &[u8],
    ) -> Result<Vec<u8>, TokenError> {
        let mut modules = SESSIONS.lock();
        let sessions = modules.entry(self.module_path.clone()).or_default();
        let eddsa = Mechanism::Eddsa(EddsaParams::new(EddsaSignatureScheme::Pure));
        let sign_message = |(session, key): &KeySession| {
            let signature = session.sign(&eddsa, *key, message)?;
            let is_valid = public_key.is_valid_signature(message, &signature);
            is_valid
                .then_some(signature)
                .ok_or(TokenError::InvalidSignature)
        };
        match sessions.get(&self.id).map(sign_message) {
            Some(Ok(signature)) => return Ok(signature),
            Some(Err(_)) => sessions.clear(),
            None => {}
        }
        let key_session = self.connect().or_else(|_| {
            // A library may list its tokens only when it is initialized.
            sessions.clear();
            self.library.take().map(Pkcs11::finalize);
            self.connect()
        })?;
        sign_message(sessions.entry(self.id).or_insert(key_session))
    }

    fn connect(&mut self) -> Result<KeySession, TokenError> {
        let library = match &mut self.library {
            Some(library) => library,
            none => none.insert(Pkcs11::new(&self.uri.module)?),
        };
        match library.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK)) {
            Ok(()) | Err(Error::Pkcs11(RvError::CryptokiAlreadyInitialized, _)) => {}
            Err(error) => return Err(error.into()),
        }
        let session = library.open_ro_session(find_slot(library, &self.uri)?)?;
        self.log_in(&session)?;
        let key = find_key_object(&session, &self.uri, ObjectClass::PRIVATE_KEY)?;
        Ok((session, key))
    }

    fn log_in(&mut self, session: &Session) -> Result<(), TokenError> {
        let pin = match &self.uri.pin {
            None => return Ok(()),
            Some(Pin::Value(pin)) => pin.clone(),
            Some(Pin::File(path)) => {
                let text = Zeroizing::new(disk::read_text(path, MAX_PIN_FILE_BYTES)?);
                Zeroizing::new(text.trim_end_matches(['\r', '\n']).into())
            }
        };
        if self.rejected_pin.as_ref() == Some(&pin) {
            return Err(TokenError::WrongPin);
        }
        match session.login(UserType::User, Some(&AuthPin::from(pin.as_str()))) {
            Ok(()) | Err(Error::Pkcs11(RvError::UserAlreadyLoggedIn, _)) => Ok(()),
            Err(Error::Pkcs11(RvError::PinIncorrect, _)) => {
                self.rejected_pin = Some(pin);
                Err(TokenError::WrongPin)
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// Returns the only slot that matches `uri`, so that the PIN is never sent to another token.
fn find_slot(library: &Pkcs11, uri: &Uri) -> Result<Slot, TokenError> {
    let matches_uri = |slot: &Slot| {
        let Ok(token) = library.get_token_info(*slot) else {
            return false;
        };
        let pairs = [
            (&uri.token, token.label()),
            (&uri.manufacturer, token.manufacturer_id()),
            (&uri.model, token.model()),
            (&uri.serial, token.serial_number()),
        ];
        token.token_initialized()
            && uri.slot.is_none_or(|id| id == slot.id())
            && (pairs.iter())
                .all(|(expected, actual)| expected.as_ref().is_none_or(|value| value == actual))
    };
    let mut slots = library.get_slots_with_token()?;
    slots.retain(matches_uri);
    match slots[..] {
        [slot] => Ok(slot),
        [] => Err(TokenError::NoToken),
        _ => Err(TokenError::Ambiguous("tokens")),
    }
}

fn find_key_object(
    session: &Session,
    uri: &Uri,
    class: ObjectClass,
) -> Result<ObjectHandle, TokenError> {
    let mut template = vec![
        Attribute::Class(class),
        Attribute::KeyType(KeyType::EC_EDWARDS),
    ];
    template.extend(uri.object.clone().map(Attribute::Label));
    template.extend(uri.id.clone().map(Attribute::Id));
    match session.find_objects(&template)?[..] {
        [object] => Ok(object),
        [] => Err(TokenError::NoKey),
        _ => Err(TokenError::Ambiguous("keys")),
    }
}
