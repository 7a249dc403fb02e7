//! The subset of Talos's gRPC interface that talforge uses.
//!
//! Each item names its upstream counterpart, and the test in `upstream` holds it against Talos's own descriptors.

use std::marker::PhantomData;

/// Declares one protobuf package's enums and messages. A field is `number name: RustType [prost attributes]`.
macro_rules! package {
    (
        $package:literal;
        $(enum $enum:ident = $enum_upstream:literal { $($variant:ident = $number:literal),* })*
        $(message $message:ident $(= $upstream:literal)? { $($tag:tt $field:ident: $type:ty [$($kind:tt)*]),* $(,)? })*
    ) => {
        $(
            #[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
            #[repr(i32)]
            pub enum $enum { $($variant = $number),* }
        )*
        $(
            #[derive(Clone, PartialEq, prost::Message)]
            pub struct $message { $(#[prost($($kind)*, tag = $tag)] pub $field: $type),* }
        )*

        #[cfg(test)]
        pub(super) const DECLARED: crate::proto::upstream::Package = crate::proto::upstream::Package {
            name: $package,
            enums: &[$((stringify!($enum), $enum_upstream, &[$((stringify!($variant), $number)),*])),*],
            messages: &[$((
                stringify!($message),
                concat!($($upstream)?),
                &[$(($tag, stringify!($field), stringify!($type), stringify!($($kind)*))),*],
            )),*],
        };
    };
}

pub mod common;
pub mod cosi;
pub mod etcd;
pub mod machine;
pub mod methods;
pub mod specs;
pub mod storage;
#[cfg(test)]
mod upstream;

/// A method with one request and one response.
pub struct Unary<Request, Response>(pub &'static str, PhantomData<fn(Request) -> Response>);

/// A method that answers with a stream.
pub struct Download<Request, Response>(pub &'static str, PhantomData<fn(Request) -> Response>);

/// A method that takes a stream.
pub struct Upload<Request, Response>(pub &'static str, PhantomData<fn(Request) -> Response>);

/// The envelope of Talos's unary answers: one message for each node that was asked.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Replies<T: prost::Message + Default + std::fmt::Debug> {
    #[prost(message, repeated, tag = 1)]
    pub messages: Vec<T>,
}
