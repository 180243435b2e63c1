//! How requests and answers travel on the control port.
//!
//! They are JSON, so that programs of different releases understand each other: a field that the
//! reader does not know is skipped, and an optional one that the writer did not know is `None`.
//! A packed topology follows its request or answer as a message of its own.

use hm_proto::wire::codec::Malformed;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::connection::{Connection, NetError};
use crate::control::Request;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Reply<T> {
    Answer(T),
    /// The request was not understood by this release of the node.
    Unknown {
        release: String,
    },
}

impl Connection {
    pub(crate) async fn send_request(&mut self, request: Request) -> Result<(), NetError> {
        self.send_bytes(&encode(&request)).await
    }

    /// If it is one that only a later release knows, the client is told so, and this fails.
    pub async fn receive_request(&mut self) -> Result<Request, NetError> {
        let request = decode(&self.receive_bytes().await?);
        if request.is_err() {
            let release = env!("CARGO_PKG_VERSION").into();
            self.send_bytes(&encode(&Reply::<()>::Unknown { release })).await?;
        }
        request
    }

    pub async fn send_answer(&mut self, answer: &impl Serialize) -> Result<(), NetError> {
        self.send_bytes(&encode(&Reply::Answer(answer))).await
    }

    pub(crate) async fn receive_answer<T: DeserializeOwned>(&mut self) -> Result<T, NetError> {
        match decode(&self.receive_bytes().await?)? {
            Reply::Answer(answer) => Ok(answer),
            Reply::Unknown { release } => Err(NetError::Refused(format!(
                "it runs hmnode {release}, which does not know that request; upgrade it"
            ))),
        }
    }
}

fn encode(message: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(message).expect("requests and answers are plain data")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, NetError> {
    serde_json::from_slice(bytes).map_err(|error| Malformed::because(error).into())
}
