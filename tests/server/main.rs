//! The real `davit serve` process, against simulated clouds on loopback.
#![cfg(feature = "sim")]

mod client;
mod clouds;
mod grpcurl;
mod limits;
mod process;
mod reload;
mod secrets;
mod shutdown;
mod site;
mod startup;
mod tls;
