//! Owners of libpq's objects, with one safe method for each function that the commands call.
//!
//! Each pointer here came from libpq, and is freed once, by its owner's `drop`. All of these functions
//! take a null object, which is how libpq reports a lack of memory, and treat it as one that failed.
//! They copy the strings that they are given.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::{env, ptr, slice};

pub use pq_sys::ExecStatusType as ReplyStatus;
use pq_sys::*;

const BINARY_FORMAT: c_int = 1;

/// Connection keywords, such as `host`, with their values.
pub type Keywords = HashMap<String, String>;
pub type NoticeHandler = Arc<dyn Fn(&Reply) + Send + Sync>;

/// Sets or removes a variable that libpq reads. Call before starting any thread.
pub fn set_variable(name: impl AsRef<OsStr>, value: Option<&OsStr>) {
    // SAFETY: no other thread is there to read the environment.
    unsafe {
        match value {
            Some(value) => env::set_var(name, value),
            None => env::remove_var(name),
        }
    }
}

/// As [`set_variable`], unless the user has given the variable a value.
pub fn set_default(name: &str, value: impl AsRef<OsStr>) {
    if env::var_os(name).is_none_or(|given| given.is_empty()) {
        set_variable(name, Some(value.as_ref()));
    }
}

/// What the environment, the service that it names and libpq's own defaults come to.
pub fn defaults() -> Keywords {
    // SAFETY: the array is new, and ours to free.
    unsafe { take_keywords(PQconndefaults()) }
}

/// Reads a URI, or a string such as `host=db port=5432`.
pub fn parse(text: &CStr) -> Result<Keywords, String> {
    let mut mistake = ptr::null_mut();
    // SAFETY: libpq returns an array or else a message, and either is ours to free.
    unsafe {
        let options = PQconninfoParse(text.as_ptr(), &mut mistake);
        let message = text_at(mistake).unwrap_or_default().to_string_lossy().into_owned();
        PQfreemem(mistake.cast());
        if options.is_null() { Err(message) } else { Ok(take_keywords(options)) }
    }
}

/// # Safety
/// `options` is null, or an array from libpq that nothing else frees.
unsafe fn take_keywords(options: *mut PQconninfoOption) -> Keywords {
    let (mut keywords, mut next) = (Keywords::new(), options);
    // SAFETY: an entry with a null keyword ends the array.
    unsafe {
        while let Some(option) = next.as_ref()
            && let Some(keyword) = text_at(option.keyword)
        {
            let owned = |text: &CStr| text.to_string_lossy().into_owned();
            keywords.extend(text_at(option.val).map(|value| (owned(keyword), owned(value))));
            next = next.add(1);
        }
        PQconninfoFree(options);
    }
    keywords
}

/// # Safety
/// `text` is null, or a C string that lasts for `'a`.
unsafe fn text_at<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

/// An array of C strings that ends in a null pointer.
fn pointers<'a>(texts: impl Iterator<Item = &'a CStr>) -> Vec<*const c_char> {
    texts.map(CStr::as_ptr).chain([ptr::null()]).collect()
}

pub struct Connection {
    raw: *mut PGconn,
    /// Boxed, because libpq keeps its address.
    on_notice: Box<NoticeHandler>,
}

// SAFETY: libpq lets any thread use a connection, so long as one does at a time.
unsafe impl Send for Connection {}

impl Connection {
    /// A later parameter overrides an earlier one, and the first `dbname` may be a connection string.
    pub fn open(parameters: &[(&CStr, CString)], on_notice: NoticeHandler) -> Self {
        unsafe extern "C" fn receive(handler: *mut c_void, notice: *const PGresult) {
            let notice = ManuallyDrop::new(Reply(notice.cast_mut()));
            // SAFETY: the connection that calls this owns the handler.
            unsafe { (*handler.cast::<NoticeHandler>())(&notice) }
        }
        let keywords = pointers(parameters.iter().map(|(keyword, _)| *keyword));
        let values = pointers(parameters.iter().map(|(_, value)| &**value));
        // SAFETY: the arrays are of one length, and end in null.
        let raw = unsafe { PQconnectdbParams(keywords.as_ptr(), values.as_ptr(), 1) };
        let connection = Self { raw, on_notice: Box::new(on_notice) };
        let handler = ptr::from_ref(&*connection.on_notice).cast_mut().cast();
        // SAFETY: the handler is dropped after the connection is closed.
        unsafe { PQsetNoticeReceiver(raw, Some(receive), handler) };
        connection
    }

    pub fn is_open(&self) -> bool {
        // SAFETY: see the module's comment.
        unsafe { PQstatus(self.raw) == ConnStatusType::CONNECTION_OK }
    }

    /// Whether it failed for want of a password.
    pub fn needs_password(&self) -> bool {
        // SAFETY: see the module's comment.
        unsafe { PQconnectionNeedsPassword(self.raw) != 0 }
    }

    pub fn last_error(&self) -> String {
        self.property(PQerrorMessage).to_string_lossy().into_owned()
    }

    /// The one that was given, or else found in the password file.
    pub fn password(&self) -> CString {
        self.property(PQpass)
    }

    /// The parameters that name the server that it reached, of all those that it might have.
    pub fn server(&self) -> [(&'static CStr, CString); 3] {
        [
            (c"host", self.property(PQhost)),
            (c"hostaddr", self.property(PQhostaddr)),
            (c"port", self.property(PQport)),
        ]
    }

    fn property(&self, get: unsafe extern "C" fn(*const PGconn) -> *mut c_char) -> CString {
        // SAFETY: the string lasts until the connection is next used.
        unsafe { text_at(get(self.raw)).unwrap_or_default().to_owned() }
    }

    /// Uses the simple query protocol, and returns the last reply. Discards any that were left unread.
    pub fn execute(&mut self, sql: &CStr) -> Reply {
        // SAFETY: see the module's comment.
        Reply(unsafe { PQexec(self.raw, sql.as_ptr()) })
    }

    /// As `execute`, but leaves the replies to `next_reply`.
    pub fn send(&mut self, sql: &CStr) -> bool {
        // SAFETY: see the module's comment.
        unsafe { PQsendQuery(self.raw, sql.as_ptr()) == 1 }
    }

    pub fn next_reply(&mut self) -> Option<Reply> {
        // SAFETY: see the module's comment.
        let reply = unsafe { PQgetResult(self.raw) };
        (!reply.is_null()).then(|| Reply(reply))
    }

    /// The arguments are text, and the reply's values are binary.
    pub fn query(&mut self, sql: &CStr, arguments: &[CString]) -> Reply {
        let (count, values) = (arguments.len() as c_int, pointers(arguments.iter().map(|a| &**a)));
        let (types, lengths, formats) = (ptr::null(), ptr::null(), ptr::null());
        let (sql, values) = (sql.as_ptr(), values.as_ptr());
        // SAFETY: there are `count` values, and text needs none of the other arrays.
        Reply(unsafe {
            PQexecParams(self.raw, sql, count, types, values, lengths, formats, BINARY_FORMAT)
        })
    }

    pub fn prepare(&mut self, name: &CStr, sql: &CStr) -> Reply {
        // SAFETY: no types are given, so there is no array of them.
        Reply(unsafe { PQprepare(self.raw, name.as_ptr(), sql.as_ptr(), 0, ptr::null()) })
    }

    /// The statement's parameters are all `integer`s.
    pub fn execute_prepared<const N: usize>(&mut self, name: &CStr, arguments: [i32; N]) -> Reply {
        let arguments = arguments.map(i32::to_be_bytes);
        let values = arguments.each_ref().map(|bytes| bytes.as_ptr().cast::<c_char>());
        let (lengths, formats) = ([size_of::<i32>() as c_int; N], [BINARY_FORMAT; N]);
        let (values, lengths, formats) = (values.as_ptr(), lengths.as_ptr(), formats.as_ptr());
        // SAFETY: each array has `N` entries, and each value the length that is given for it.
        Reply(unsafe {
            PQexecPrepared(self.raw, name.as_ptr(), N as _, values, lengths, formats, BINARY_FORMAT)
        })
    }

    /// Passes the next row of a COPY to `receive`. `None` at the end, which `next_reply` explains.
    pub fn get_copy_row<T>(&mut self, receive: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let mut row = ptr::null_mut();
        // SAFETY: unless the length is negative, `row` has that many bytes, and is ours to free.
        unsafe {
            let length = usize::try_from(PQgetCopyData(self.raw, &mut row, 0)).ok()?;
            let received = receive(slice::from_raw_parts(row.cast(), length));
            PQfreemem(row.cast());
            Some(received)
        }
    }

    pub fn put_copy_data(&mut self, data: &[u8]) -> bool {
        let length = data.len().try_into().expect("a message holds less than 2GB");
        // SAFETY: `data` has that length.
        unsafe { PQputCopyData(self.raw, data.as_ptr().cast(), length) == 1 }
    }

    pub fn put_copy_end(&mut self) -> bool {
        // SAFETY: a null message means success.
        unsafe { PQputCopyEnd(self.raw, ptr::null()) == 1 }
    }

    pub fn canceller(&self) -> Canceller {
        // SAFETY: see the module's comment.
        Canceller(unsafe { PQgetCancel(self.raw) })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: see the module's comment.
        unsafe { PQfinish(self.raw) }
    }
}

/// Works while another thread uses the connection, and after it has closed.
pub struct Canceller(*mut PGcancel);

impl Canceller {
    /// Asks the server to stop the session's statement, if it is running one.
    pub fn cancel(&self) {
        let mut failure = [0; 256];
        // SAFETY: the buffer has that length.
        unsafe { PQcancel(self.0, failure.as_mut_ptr(), failure.len() as c_int) };
    }
}

impl Drop for Canceller {
    fn drop(&mut self) {
        // SAFETY: see the module's comment.
        unsafe { PQfreeCancel(self.0) }
    }
}

/// The rows or the error of one statement, or a notice. libpq checks the numbers of rows and columns.
pub struct Reply(*mut PGresult);

impl Reply {
    pub fn status(&self) -> ReplyStatus {
        // SAFETY: see the module's comment.
        unsafe { PQresultStatus(self.0) }
    }

    /// A field of an error or a notice, by its letter in the protocol.
    pub fn field(&self, letter: u8) -> Option<String> {
        // SAFETY: the string lasts as long as the reply.
        let field = unsafe { text_at(PQresultErrorField(self.0, letter.into())) };
        field.map(|field| field.to_string_lossy().into_owned())
    }

    pub fn rows(&self) -> c_int {
        // SAFETY: see the module's comment.
        unsafe { PQntuples(self.0) }
    }

    pub fn column_names(&self) -> impl Iterator<Item = &[u8]> {
        // SAFETY: the strings last as long as the reply.
        unsafe { (0..PQnfields(self.0)).map_while(|column| text_at(PQfname(self.0, column))) }
            .map(CStr::to_bytes)
    }

    pub fn column_type(&self, column: c_int) -> Oid {
        // SAFETY: see the module's comment.
        unsafe { PQftype(self.0, column) }
    }

    /// `None` for NULL.
    pub fn value(&self, row: c_int, column: c_int) -> Option<&[u8]> {
        // SAFETY: a value that does not exist counts as NULL. Any other has the length that libpq
        // gives, and lasts as long as the reply.
        unsafe {
            (PQgetisnull(self.0, row, column) == 0).then(|| {
                let length = PQgetlength(self.0, row, column) as usize;
                slice::from_raw_parts(PQgetvalue(self.0, row, column).cast(), length)
            })
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        // SAFETY: see the module's comment.
        unsafe { PQclear(self.0) }
    }
}
