//! Loads the ODBC driver manager when it is first needed, so that the binary starts without one.
//!
//! The bindings call the functions of ODBC by name. Here each name is defined as a jump to the loaded library. A call to
//! a function that is not listed fails at link time.

#![allow(unsafe_code, reason = "a library that is loaded at run time can only be called that way")]

use std::sync::OnceLock;

use libloading::Library;
use odbc_api::Environment;
use odbc_api::sys::*;

use crate::fault::DynError;

const LIBRARY: &str = "libodbc.so.2";

static FUNCTIONS: OnceLock<Functions> = OnceLock::new();

macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case)]
        struct Functions {
            $($name: unsafe extern "system" fn($($type),*) -> SqlReturn,)*
            _library: Library,
        }

        impl Functions {
            fn load() -> Result<Self, libloading::Error> {
                // SAFETY: the types are those of the bindings, as the constants below check, and the library is never
                // unloaded while its functions are kept.
                unsafe {
                    let library = Library::new(LIBRARY)?;
                    Ok(Self { $($name: *library.get(stringify!($name))?,)* _library: library })
                }
            }
        }

        $(
            const _: unsafe extern "system" fn($($type),*) -> SqlReturn = odbc_api::sys::$name;

            #[unsafe(no_mangle)]
            unsafe extern "system" fn $name($($argument: $type),*) -> SqlReturn {
                // SAFETY: the caller keeps the contract of this function of ODBC, and its arguments are unchanged.
                FUNCTIONS.get().map_or(SqlReturn::ERROR, |functions| unsafe { (functions.$name)($($argument),*) })
            }
        )*
    };
}

forward! {
    SQLAllocHandle(a: HandleType, b: Handle, c: *mut Handle);
    SQLBindCol(a: HStmt, b: u16, c: CDataType, d: Pointer, e: Len, f: *mut Len);
    SQLBindParameter(a: HStmt, b: u16, c: ParamType, d: CDataType, e: SqlDataType, f: ULen, g: i16, h: Pointer, i: Len, j: *mut Len);
    SQLCloseCursor(a: HStmt);
    SQLColAttributeW(a: HStmt, b: u16, c: Desc, d: Pointer, e: i16, f: *mut i16, g: *mut Len);
    SQLDescribeColW(a: HStmt, b: u16, c: *mut WChar, d: i16, e: *mut i16, f: *mut SqlDataType, g: *mut ULen, h: *mut i16, i: *mut Nullability);
    SQLDisconnect(a: HDbc);
    SQLDriverConnectW(a: HDbc, b: HWnd, c: *const WChar, d: i16, e: *mut WChar, f: i16, g: *mut i16, h: DriverConnectOption);
    SQLEndTran(a: HandleType, b: Handle, c: CompletionType);
    SQLExecDirectW(a: HStmt, b: *const WChar, c: i32);
    SQLExecute(a: HStmt);
    SQLFetch(a: HStmt);
    SQLFreeHandle(a: HandleType, b: Handle);
    SQLFreeStmt(a: HStmt, b: FreeStmtOption);
    SQLGetConnectAttrW(a: HDbc, b: ConnectionAttribute, c: Pointer, d: i32, e: *mut i32);
    SQLGetData(a: HStmt, b: u16, c: CDataType, d: Pointer, e: Len, f: *mut Len);
    SQLGetDiagRecW(a: HandleType, b: Handle, c: i16, d: *mut WChar, e: *mut i32, f: *mut WChar, g: i16, h: *mut i16);
    SQLGetInfoW(a: HDbc, b: InfoType, c: Pointer, d: i16, e: *mut i16);
    SQLGetStmtAttrW(a: HStmt, b: StatementAttribute, c: Pointer, d: i32, e: *mut i32);
    SQLMoreResults(a: HStmt);
    SQLNumResultCols(a: HStmt, b: *mut i16);
    SQLParamData(a: HStmt, b: *mut Pointer);
    SQLPrepareW(a: HStmt, b: *const WChar, c: i32);
    SQLPutData(a: HStmt, b: Pointer, c: Len);
    SQLRowCount(a: HStmt, b: *mut Len);
    SQLSetConnectAttrW(a: HDbc, b: ConnectionAttribute, c: Pointer, d: i32);
    SQLSetEnvAttr(a: HEnv, b: EnvironmentAttribute, c: Pointer, d: i32);
    SQLSetStmtAttrW(a: HStmt, b: StatementAttribute, c: Pointer, d: i32);
}

pub(super) fn environment() -> Result<&'static Environment, DynError> {
    if FUNCTIONS.get().is_none() {
        let missing =
            |error| format!("ODBC needs unixODBC, such as the package `unixodbc`: {}", crate::net::describe(&error));
        drop(FUNCTIONS.set(Functions::load().map_err(missing)?));
    }
    Ok(odbc_api::environment()?)
}

/// The database's own name for the type of a result's column. The bindings do not offer it.
pub(super) fn type_name(statement: &impl odbc_api::handles::Statement, column: u16) -> String {
    let mut name = [0u16; 128];
    let (start, bytes) = (name.as_mut_ptr().cast(), size_of_val(&name) as i16 - 2);
    // SAFETY: the statement is alive, and the buffer is longer than `bytes`.
    let _ = unsafe { SQLColAttributeW(statement.as_sys(), column, Desc::TypeName, start, bytes, &mut 0, &mut 0) };
    String::from_utf16_lossy(name.split(|unit| *unit == 0).next().unwrap_or_default()).to_lowercase()
}
