//! A listening socket, which is a TCP port or a Unix socket.

use std::fs::{self, Permissions};
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, io};

use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio_util::either::Either;

pub type Stream = Either<TcpStream, UnixStream>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    /// Whether only programs on this machine can connect.
    pub fn is_local(&self) -> bool {
        match self {
            Self::Tcp(address) => address.ip().to_canonical().is_loopback(),
            Self::Unix(_) => true,
        }
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(path) = text.strip_prefix("unix://") {
            return Ok(Self::Unix(path.into()));
        }

        let advice = "write it as in 127.0.0.1:8086, [::]:8086 or unix:///run/davit/grpc.sock";
        text.parse().map(Self::Tcp).map_err(|_| advice)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(formatter),
            Self::Unix(path) => write!(formatter, "unix://{}", path.display()),
        }
    }
}

pub enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener, PathBuf),
}

impl Socket {
    pub async fn bind(address: &Address) -> io::Result<Self> {
        match address {
            Address::Tcp(address) => Ok(Self::Tcp(TcpListener::bind(address).await?)),
            Address::Unix(path) => {
                remove_if_abandoned(path).await?;
                let listener = UnixListener::bind(path)?;

                // The containers of a pod share a group, but need not share a user.
                fs::set_permissions(path, Permissions::from_mode(0o660))?;
                Ok(Self::Unix(listener, path.clone()))
            }
        }
    }

    pub fn address(&self) -> io::Result<Address> {
        match self {
            Self::Tcp(listener) => listener.local_addr().map(Address::Tcp),
            Self::Unix(_, path) => Ok(Address::Unix(path.clone())),
        }
    }

    /// Returns a connection and its peer. A client of a Unix socket has no address, so the socket's
    /// own path stands in for it.
    pub async fn accept(&self) -> io::Result<(Stream, Address)> {
        match self {
            Self::Tcp(listener) => {
                let (stream, peer) = listener.accept().await?;
                // This fails only if the connection is already gone, which its task will notice.
                let _ = stream.set_nodelay(true);
                Ok((Either::Left(stream), Address::Tcp(peer)))
            }
            Self::Unix(listener, path) => {
                let (stream, _) = listener.accept().await?;
                Ok((Either::Right(stream), Address::Unix(path.clone())))
            }
        }
    }
}

/// Removes a socket that nothing listens on, such as the one that a restarted container left behind.
async fn remove_if_abandoned(path: &Path) -> io::Result<()> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    if is_socket && UnixStream::connect(path).await.is_err() {
        fs::remove_file(path)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_an_abandoned_socket_is_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("grpc.sock");
        let address = Address::Unix(path.clone());

        let first = Socket::bind(&address).await.unwrap();
        assert!(Socket::bind(&address).await.is_err());
        drop(first);
        let second = Socket::bind(&address).await.unwrap();
        assert_eq!(
            fs::metadata(&path).unwrap().permissions().mode() & 0o777,
            0o660
        );
        drop(second);

        fs::remove_file(&path).unwrap();
        fs::write(&path, "notes").unwrap();
        assert!(Socket::bind(&address).await.is_err());
        assert_eq!(fs::read_to_string(&path).unwrap(), "notes");
    }
}
