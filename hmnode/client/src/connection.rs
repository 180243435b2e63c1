//! A TCP connection under Noise, carrying whole messages.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::{Sink, Stream};
use hm_proto::types::Invalid;
use hm_proto::wire::BadHello;
use hm_proto::wire::codec::{self, MAX_MESSAGE, Malformed};
use serde::Serialize;
use serde::de::DeserializeOwned;
use snow::{HandshakeState, TransportState};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use crate::key::{Fingerprint, Key, Keys};

const PATTERN: &str = "Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s";
const PROLOGUE: &[u8] = b"hmnode";
/// Each handshake message is one public key and a tag. It has no length prefix, so a stranger can
/// make a node hold no more than this.
const HANDSHAKE_BYTES: usize = 48;
const TAG_BYTES: usize = 16;
/// The most that Noise seals at once. A piece of this length says that another follows.
const PIECE_BYTES: usize = 65_535 - TAG_BYTES;
/// Enough for several waves. The buffers grow for the rare larger message.
const BUFFER_BYTES: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum NetError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the lookup of {host} failed: {cause}")]
    Lookup { host: String, cause: String },
    #[error("the connection was closed")]
    Closed,
    #[error("it does not answer")]
    Timeout,
    #[error("the handshake failed: it has another key, or is not an hmnode")]
    Handshake,
    #[error("its key has been taken out of the file")]
    Revoked,
    #[error("a message failed to decrypt")]
    Corrupt,
    #[error(transparent)]
    Malformed(#[from] Malformed),
    /// The node of this name has answered in the place of the one that was dialled.
    #[error("{0} answers at its address")]
    OtherNode(String),
    /// Both ends have the key, but they cannot work together.
    #[error("{0}")]
    Refused(String),
}

impl NetError {
    /// Whether only an operator can mend it.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::OtherNode(_) | Self::Handshake)
    }
}

impl From<Invalid> for NetError {
    fn from(error: Invalid) -> Self {
        Self::Refused(error.to_string())
    }
}

impl From<BadHello> for NetError {
    fn from(error: BadHello) -> Self {
        Self::Refused(error.to_string())
    }
}

/// The first handshake message can be replayed, so the other end is known to have the key only
/// once a message from it has been received.
pub struct Connection {
    frames: Framed<TcpStream, LengthDelimitedCodec>,
    noise: TransportState,
    /// The pieces of the next message that have come so far.
    pieces: Vec<u8>,
    /// Of the key that it was made with.
    pub key: Fingerprint,
}

impl Connection {
    /// Tries each of a host's addresses in turn, for `limit` each. `on_connect` is called when
    /// TCP has connected.
    pub async fn dial(
        found: &[SocketAddr],
        key: &Key,
        limit: std::time::Duration,
        on_connect: impl Fn(),
    ) -> Result<Self, NetError> {
        let mut failure = NetError::Closed;
        for candidate in found {
            let attempt = async {
                let stream = TcpStream::connect(candidate).await?;
                on_connect();
                Self::initiate(stream, key).await
            };
            match within(limit, attempt).await {
                Ok(connection) => return Ok(connection),
                Err(error) if failure.is_refusal() => drop(error),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn initiate(mut stream: TcpStream, key: &Key) -> Result<Self, NetError> {
        let mut noise = builder(key).build_initiator().expect("the pattern is complete");
        write_handshake(&mut stream, &mut noise).await?;
        check_handshake(&read_first(&mut stream).await?, &mut noise)?;
        Self::new(stream, noise, key)
    }

    /// Answers a connection that another has dialled, and has begun with `first`.
    pub(crate) async fn accept(
        mut stream: TcpStream,
        first: &[u8],
        keys: &Keys,
    ) -> Result<Self, NetError> {
        for key in keys.all() {
            let mut noise = builder(key).build_responder().expect("the pattern is complete");
            if check_handshake(first, &mut noise).is_ok() {
                write_handshake(&mut stream, &mut noise).await?;
                return Self::new(stream, noise, key);
            }
        }
        // Zeros fail the other end's handshake too, which tells a wrong key from a dying node.
        _ = stream.try_write(&[0; HANDSHAKE_BYTES]);
        Err(NetError::Handshake)
    }

    fn new(stream: TcpStream, noise: HandshakeState, key: &Key) -> Result<Self, NetError> {
        stream.set_nodelay(true)?;
        let codec = LengthDelimitedCodec::builder().length_field_type::<u16>().new_codec();
        let noise = noise.into_transport_mode().expect("the handshake is over");
        let frames = Framed::with_capacity(stream, codec, BUFFER_BYTES);
        Ok(Self { frames, noise, pieces: Vec::new(), key: key.fingerprint() })
    }

    /// Adds a message to what the next flush sends.
    pub fn queue(&mut self, plain: &[u8]) -> Result<(), NetError> {
        // A peer that lets this much pile up has stopped reading.
        if self.frames.write_buffer().len() > MAX_MESSAGE {
            return Err(NetError::Timeout);
        }
        let end = plain.len().is_multiple_of(PIECE_BYTES).then_some(&[][..]);
        for piece in plain.chunks(PIECE_BYTES).chain(end) {
            let mut sealed = vec![0; piece.len() + TAG_BYTES];
            self.noise.write_message(piece, &mut sealed).map_err(|_| NetError::Corrupt)?;
            Pin::new(&mut self.frames).start_send(bytes::Bytes::from(sealed))?;
        }
        Ok(())
    }

    pub fn poll_flush(&mut self, cx: &mut Context) -> Poll<Result<(), NetError>> {
        Sink::<bytes::Bytes>::poll_flush(Pin::new(&mut self.frames), cx).map_err(NetError::Io)
    }

    pub fn poll_receive(&mut self, cx: &mut Context) -> Poll<Result<Vec<u8>, NetError>> {
        while self.pieces.len() <= MAX_MESSAGE {
            let sealed =
                ready!(Pin::new(&mut self.frames).poll_next(cx)).ok_or(NetError::Closed)??;
            let (start, length) = (self.pieces.len(), sealed.len().saturating_sub(TAG_BYTES));
            self.pieces.resize(start + length, 0);
            let plain = &mut self.pieces[start..];
            self.noise.read_message(&sealed, plain).map_err(|_| NetError::Corrupt)?;
            if length < PIECE_BYTES {
                return Poll::Ready(Ok(std::mem::take(&mut self.pieces)));
            }
        }
        Poll::Ready(Err(NetError::Refused("it has sent a message that is too long".into())))
    }

    pub async fn send_bytes(&mut self, plain: &[u8]) -> Result<(), NetError> {
        self.queue(plain)?;
        poll_fn(|cx| self.poll_flush(cx)).await
    }

    pub async fn receive_bytes(&mut self) -> Result<Vec<u8>, NetError> {
        poll_fn(|cx| self.poll_receive(cx)).await
    }

    pub async fn send(&mut self, message: &impl Serialize) -> Result<(), NetError> {
        self.send_bytes(&codec::encode(message)).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, NetError> {
        Ok(codec::decode(&self.receive_bytes().await?)?)
    }

    /// Sends what is queued, and waits for the other end to close. Closing with unread data would
    /// reset the connection, and might lose those last messages.
    pub async fn close(mut self) -> Result<(), NetError> {
        poll_fn(|cx| self.poll_flush(cx)).await?;
        self.frames.get_mut().shutdown().await?;
        while self.receive_bytes().await.is_ok() {}
        Ok(())
    }
}

pub async fn within<T>(
    limit: std::time::Duration,
    work: impl Future<Output = Result<T, NetError>>,
) -> Result<T, NetError> {
    tokio::time::timeout(limit, work).await.unwrap_or(Err(NetError::Timeout))
}

fn builder(key: &Key) -> snow::Builder<'_> {
    let builder = snow::Builder::new(PATTERN.parse().expect("the pattern is valid"));
    builder.psk(0, &key.0).and_then(|builder| builder.prologue(PROLOGUE)).expect("each is set once")
}

async fn write_handshake(
    stream: &mut TcpStream,
    noise: &mut HandshakeState,
) -> Result<(), NetError> {
    let mut message = [0; HANDSHAKE_BYTES];
    noise.write_message(&[], &mut message).map_err(|_| NetError::Handshake)?;
    Ok(stream.write_all(&message).await?)
}

pub(crate) async fn read_first(stream: &mut TcpStream) -> Result<[u8; HANDSHAKE_BYTES], NetError> {
    let mut message = [0; HANDSHAKE_BYTES];
    stream.read_exact(&mut message).await.map_err(|_| NetError::Closed)?;
    Ok(message)
}

fn check_handshake(message: &[u8], noise: &mut HandshakeState) -> Result<(), NetError> {
    noise.read_message(message, &mut []).map(drop).map_err(|_| NetError::Handshake)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn messages_of_any_length_arrive_whole_under_any_accepted_key() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (found, key) = ([listener.local_addr().unwrap()], Key::generate().unwrap());
        let keys = Keys { next: Some(key.clone()), ..Keys::generate().unwrap() };
        let messages = [0, 1, PIECE_BYTES - 1, PIECE_BYTES, PIECE_BYTES + 1, 3 * PIECE_BYTES, 5]
            .map(|length| (0..length).map(|at| at as u8).collect::<Vec<u8>>());
        let send = async {
            let limit = std::time::Duration::from_secs(60);
            let mut connection = Connection::dial(&found, &key, limit, || ()).await.unwrap();
            for message in &messages {
                connection.send_bytes(message).await.unwrap();
            }
        };
        let receive = async {
            let mut stream = listener.accept().await.unwrap().0;
            let first = read_first(&mut stream).await.unwrap();
            let mut connection = Connection::accept(stream, &first, &keys).await.unwrap();
            assert_eq!(connection.key, key.fingerprint());
            for message in &messages {
                assert_eq!(connection.receive_bytes().await.unwrap(), *message);
            }
        };
        tokio::join!(send, receive);
    }
}
