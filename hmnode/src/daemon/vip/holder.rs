//! Adding floating addresses, keeping them, and taking them away.
//!
//! Each has a lifetime, so the kernel takes it away if nobody else is left to. That is counted in
//! whole seconds, and is kept as short as the deadline allows.

use std::io;
use std::time::Duration;

use hm_cli::vip::Vip;
use hm_proto::types::Time;
use rtnetlink::packet_route::address::{AddressAttribute, AddressHeaderFlags, CacheInfo};
use rtnetlink::{AddressAddRequest, Handle, new_connection};
use rustix::io::Errno;

use super::announce::Announcer;
use super::{link_of, system_error};
use crate::clock;

/// The kernel may end a lifetime 20 ms early, and its clock may be slewed by a twelfth.
const EARLY: Duration = Duration::from_millis(50);
/// An announcement may be lost, or be undone by the last holder. They come this far apart at
/// first, and then further and further.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub struct Holder {
    vips: Vec<Vip>,
    netlink: Handle,
    announcer: Announcer,
    /// Until when the kernel keeps them for certain.
    kept_until: Time,
    since: Option<Time>,
    next_announcement: Time,
}

impl Holder {
    pub fn new(vips: Vec<Vip>) -> io::Result<Self> {
        let (connection, netlink, _) = new_connection()?;
        tokio::spawn(connection);
        let (announcer, kept_until, since, next_announcement) = Default::default();
        Ok(Self { vips, netlink, announcer, kept_until, since, next_announcement })
    }

    pub fn is_holding(&self) -> bool {
        self.since.is_some()
    }

    /// Sees to it that the machine has the addresses until `deadline`, and that its neighbours know.
    pub async fn hold(&mut self, deadline: Time) -> Result<(), String> {
        let now = clock::now();
        let (renews, announces) = (deadline > self.kept_until, now >= self.next_announcement);
        let held = now - *self.since.get_or_insert(now);
        let lifetime = ((deadline - now + EARLY) * 9 / 8).as_secs() + 1;
        for vip in self.vips.iter().filter(|_| renews || announces) {
            let done = async {
                let link = link_of(&self.netlink, vip).await?;
                if renews {
                    self.request(vip, link.header.index, lifetime as u32)
                        .execute()
                        .await
                        .map_err(system_error)?;
                }
                // One that is not sent is like one that is lost.
                _ = announces.then(|| self.announcer.announce(vip.ip(), &link));
                io::Result::Ok(())
            };
            done.await.map_err(|error| format!("cannot add {vip}: {error}"))?;
        }
        if renews {
            self.kept_until = now + (Duration::from_secs(lifetime) * 8 / 9 - EARLY);
        }
        if announces {
            self.next_announcement = now + (held / 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        }
        Ok(())
    }

    /// Tries every address, whichever fails. One that is not there is no failure.
    pub async fn remove(&self) -> Result<(), String> {
        let mut result = Ok(());
        for vip in &self.vips {
            let removed = async {
                let index = link_of(&self.netlink, vip).await?.header.index;
                let message =
                    self.netlink.address().add(index, vip.ip(), vip.prefix()).message_mut().clone();
                self.netlink.address().del(message).execute().await.map_err(system_error)
            };
            if let Err(error) = removed.await
                && !matches!(Errno::from_io_error(&error), Some(Errno::ADDRNOTAVAIL | Errno::NODEV))
            {
                result = Err(format!("cannot remove {vip}: {error}"));
            }
        }
        result
    }

    fn request(&self, vip: &Vip, index: u32, seconds: u32) -> AddressAddRequest {
        let mut request = self.netlink.address().add(index, vip.ip(), vip.prefix()).replace();
        let (message, mut lifetime) = (request.message_mut(), CacheInfo::default());
        (lifetime.ifa_valid, lifetime.ifa_preferred) = (seconds, seconds);
        if vip.ip().is_ipv6() {
            // It is to answer at once, and is not to be the source of the machine's own connections.
            message.header.flags |= AddressHeaderFlags::Nodad;
            lifetime.ifa_preferred = 0;
        }
        message.attributes.push(AddressAttribute::CacheInfo(lifetime));
        request
    }
}
