//! Just enough of an HTTP client, which can also be made to misbehave.

use std::io::{self, Read, Write};
use std::net::TcpStream;

pub fn connect(port: u16) -> io::Result<TcpStream> {
    TcpStream::connect(("127.0.0.1", port))
}

/// Connects to loopback and sends the request, leaving the answer unread.
pub fn request(port: u16, method: &str, path: &str, headers: &str) -> io::Result<TcpStream> {
    send(connect(port)?, method, path, headers)
}

pub fn send(
    mut stream: TcpStream,
    method: &str,
    path: &str,
    headers: &str,
) -> io::Result<TcpStream> {
    stream.set_read_timeout(Some(crate::WAIT_LIMIT))?;
    let host = if headers.contains("Host:") {
        String::new()
    } else {
        format!("Host: {}\r\n", stream.peer_addr()?)
    };
    stream.write_all(
        format!("{method} {path} HTTP/1.1\r\n{host}{headers}Connection: close\r\n\r\n").as_bytes(),
    )?;
    Ok(stream)
}

/// The status code and the body.
pub fn answer(mut stream: TcpStream) -> io::Result<(u16, String)> {
    let mut text = String::new();
    stream.read_to_string(&mut text)?;
    let (head, body) = text.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    let code = head.split(' ').nth(1).and_then(|code| code.parse().ok());
    Ok((code.ok_or(io::ErrorKind::InvalidData)?, body.to_owned()))
}

pub fn get(port: u16, path: &str) -> io::Result<(u16, String)> {
    answer(request(port, "GET", path, "")?)
}
