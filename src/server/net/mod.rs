//! Bytes to and from a client, on the executor of the AMP that serves it.

mod input;
mod link;
mod socket;
mod tls;

pub use input::{Header, Input};
pub use link::{Link, ends_connection};
pub use socket::{Socket, readable};
pub use tls::Tls;

use ampdb_rows::Result;

/// Replies are sent once this many bytes have gathered, without waiting for a Sync.
pub const OUTPUT_BYTES: usize = 128 << 10;

/// A connection with its two buffers. The fields are apart so that a reply can be written while a
/// message is still borrowed.
pub struct Wire {
    pub link: Link,
    pub input: Input,
    pub output: Vec<u8>,
}

impl Wire {
    pub fn new(socket: Socket) -> Wire {
        Wire { link: Link::new(socket), input: Input::default(), output: Vec::new() }
    }

    /// Waits for more input.
    pub async fn fill(&mut self) -> Result<()> {
        self.fill_at_most(usize::MAX).await
    }

    pub async fn fill_at_most(&mut self, limit: usize) -> Result<()> {
        let space = self.input.space();
        let limit = limit.min(space.len());
        let read = self.link.read(&mut space[..limit]).await?;
        self.input.filled(read);
        Ok(())
    }

    pub fn output_is_full(&self) -> bool {
        self.output.len() >= OUTPUT_BYTES
    }

    /// Adds whole messages to the output. Many at once are sent from where they are.
    pub async fn send(&mut self, messages: &[u8]) -> Result<()> {
        if messages.len() < OUTPUT_BYTES / 2 {
            self.output.extend_from_slice(messages);
            return Ok(());
        }
        self.flush().await?;
        self.link.write(messages).await
    }

    pub async fn flush(&mut self) -> Result<()> {
        if !self.output.is_empty() {
            let sent = self.link.write(&self.output).await;
            self.output.clear();
            self.output.shrink_to(4 * OUTPUT_BYTES);
            sent?;
        }
        Ok(())
    }
}
