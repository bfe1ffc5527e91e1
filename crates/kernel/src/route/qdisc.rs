//! Traffic control: token buckets, the ingress hook and its filters, and IFB devices.

use libc::{RTM_DELQDISC, RTM_DELTFILTER, RTM_GETQDISC, RTM_GETTFILTER, RTM_NEWLINK, RTM_NEWQDISC};
use libc::{RTM_NEWTFILTER, TCA_KIND, TCA_OPTIONS};
use netlink_packet_core::{
    DefaultNla, NLM_F_CREATE, NLM_F_ECHO, NLM_F_EXCL, NLM_F_REPLACE, NlasIterator, Parseable,
};
use netlink_packet_route::link::{InfoKind, LinkAttribute, LinkInfo, LinkMessage};
use netlink_packet_route::tc::{
    TcAction, TcActionAttribute, TcActionMirror, TcActionMirrorOption, TcActionOption, TcActionType,
    TcAttribute, TcFilterU32, TcFilterU32Option, TcHandle, TcHeader, TcMessage, TcMirror, TcMirrorActionType,
    TcOption, TcU32Key, TcU32Selector, TcU32SelectorFlags,
};

use super::{Link, Rtnl, emit};
use crate::needs::{self, Needing};
use crate::{Context, Result};

const HEADER_BYTES: usize = 20;
const BUCKET_KIND: &str = "tbf";
const BUCKET_HANDLE: TcHandle = TcHandle { major: 1, minor: 0 };
const HOOK_HANDLE: TcHandle = TcHandle { major: u16::MAX, minor: 0 };
const TCA_TBF_PARMS: u16 = 1;
const TCA_TBF_RATE64: u16 = 4;
const TCA_TBF_BURST: u16 = 6;
/// Spares us the table of transmission times that the kernel would otherwise ask for.
const TC_LINKLAYER_ETHERNET: u8 = 1;
const TICKS_PER_SECOND: u128 = 1_000_000_000 / 64;

/// `struct tc_tbf_qopt`: its size, and where the fields are that we use.
mod parameters {
    pub const BYTES: usize = 36;
    pub const LINK_LAYER: usize = 1;
    pub const RATE: usize = 8;
    pub const QUEUE: usize = 24;
    pub const BURST_TICKS: usize = 28;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bucket {
    /// Never 0.
    pub bytes_per_second: u64,
    pub burst_bytes: u32,
    pub queue_bytes: u32,
}

impl Bucket {
    /// Whether `actual` is what the kernel makes of this. It tells a burst as a rounded time in 32 bits.
    pub fn is_met_by(self, actual: Bucket) -> bool {
        let (wanted_ticks, actual_ticks) = (self.burst_ticks(), actual.burst_ticks());
        let same_burst = wanted_ticks.abs_diff(actual_ticks) <= wanted_ticks / 100 + 16;
        (self.bytes_per_second, self.queue_bytes) == (actual.bytes_per_second, actual.queue_bytes)
            && (same_burst || wanted_ticks > u32::MAX.into())
    }

    fn burst_ticks(self) -> u128 {
        u128::from(self.burst_bytes) * TICKS_PER_SECOND / u128::from(self.bytes_per_second)
    }

    fn options(self) -> Vec<TcOption> {
        let mut fields = vec![0; parameters::BYTES];
        fields[parameters::LINK_LAYER] = TC_LINKLAYER_ETHERNET;
        let narrow_rate = self.bytes_per_second.try_into().unwrap_or(u32::MAX);
        for (offset, value) in [(parameters::RATE, narrow_rate), (parameters::QUEUE, self.queue_bytes)] {
            fields[offset..offset + 4].copy_from_slice(&value.to_ne_bytes());
        }
        let options = [
            (TCA_TBF_PARMS, fields),
            (TCA_TBF_RATE64, self.bytes_per_second.to_ne_bytes().into()),
            (TCA_TBF_BURST, self.burst_bytes.to_ne_bytes().into()),
        ];
        options.map(|(kind, value)| TcOption::Other(DefaultNla::new(kind, value))).into()
    }

    pub(crate) fn parse(payload: &[u8]) -> Option<Bucket> {
        let attributes = payload.get(HEADER_BYTES..)?;
        attribute(attributes, TCA_KIND)
            .filter(|kind| kind.strip_suffix(b"\0") == Some(BUCKET_KIND.as_bytes()))?;
        let options = attribute(attributes, TCA_OPTIONS)?;
        let fields = attribute(&options, TCA_TBF_PARMS)?;
        let field = |offset| Some(u32::from_ne_bytes(*fields.get(offset..)?.first_chunk()?));
        let wide_rate = attribute(&options, TCA_TBF_RATE64).and_then(|bytes| bytes.try_into().ok());
        let rate = wide_rate.map_or(field(parameters::RATE)?.into(), u64::from_ne_bytes).max(1);
        let burst =
            (u128::from(field(parameters::BURST_TICKS)?) * u128::from(rate)).div_ceil(TICKS_PER_SECOND);
        Some(Bucket {
            bytes_per_second: rate,
            burst_bytes: burst.try_into().unwrap_or(u32::MAX),
            queue_bytes: field(parameters::QUEUE)?,
        })
    }
}

/// The two lists of filters that a `clsact` qdisc has. An `ingress` qdisc has one, under both names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Ingress,
    Egress,
}

impl Side {
    fn parent(self) -> TcHandle {
        let minor = if self == Side::Ingress { TcHandle::MIN_INGRESS } else { TcHandle::MIN_EGRESS };
        TcHandle { minor, ..HOOK_HANDLE }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Filter {
    pub priority: u16,
    /// The index of the link to which it sends packets; 0 once that link is gone.
    pub redirect: Option<u32>,
}

impl Filter {
    pub(crate) fn parse(payload: &[u8]) -> Option<Filter> {
        let priority = (TcHeader::parse(payload).ok()?.info >> 16) as u16;
        Some(Filter { priority, redirect: TcMessage::parse(payload).ok().and_then(redirect_of) })
    }
}

impl Rtnl {
    /// Starts down.
    pub(crate) fn add_ifb(&mut self, name: &str, mtu: u32) -> Result<()> {
        let mut message = LinkMessage::default();
        message.attributes = vec![
            LinkAttribute::IfName(name.to_owned()),
            LinkAttribute::Mtu(mtu),
            LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Ifb)]),
        ];
        self.change(RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, &message)
            .trying_to(format_args!("create the IFB device {name}"))
            .needing(libc::EOPNOTSUPP, needs::IFB)
    }

    /// The link's root qdisc, if that is a token bucket.
    pub(crate) fn bucket(&mut self, link: &Link) -> Result<Option<Bucket>> {
        let (query, mut bucket) = (about(link, TcHandle::ROOT), None);
        let read = |_, reply: &[u8]| bucket = Bucket::parse(reply);
        let outcome = self.socket.request(RTM_GETQDISC, NLM_F_ECHO, |bytes| emit(&query, bytes), read);
        match outcome.trying_to(format_args!("read the qdisc of {}", link.name)) {
            // Either is said of a link that has never been up.
            Err(error) if !error.is(libc::ENOENT) && !error.is(libc::EINVAL) => Err(error),
            _ => Ok(bucket),
        }
    }

    /// Takes the place of whichever root qdisc the link has.
    pub(crate) fn set_bucket(&mut self, link: &Link, bucket: Bucket) -> Result<()> {
        let mut message = about(link, TcHandle::ROOT);
        message.header.handle = BUCKET_HANDLE;
        message.attributes =
            vec![TcAttribute::Kind(BUCKET_KIND.into()), TcAttribute::Options(bucket.options())];
        let flags = NLM_F_CREATE | NLM_F_REPLACE;
        let replaced = self.change(RTM_NEWQDISC, flags, &message).or_else(|refusal| {
            // A qdisc of another kind that has our handle cannot be replaced.
            self.change(RTM_DELQDISC, 0, &about(link, TcHandle::ROOT)).map_err(|_| refusal)?;
            self.change(RTM_NEWQDISC, flags, &message)
        });
        replaced
            .trying_to(format_args!("put a token bucket on {}", link.name))
            .needing(libc::ENOENT, needs::TOKEN_BUCKET)
    }

    /// A priority shows once for each of its parts.
    pub(crate) fn filters(&mut self, link: &Link, side: Side) -> Result<Vec<Filter>> {
        self.list(RTM_GETTFILTER, &about(link, side.parent()), Filter::parse)
            .trying_to(format_args!("list the tc filters of {}", link.name))
    }

    /// Sends all that arrives on `link` out of `target`. Adds the qdisc for filters if there is none.
    pub(crate) fn add_redirect(&mut self, link: &Link, priority: u16, target: &Link) -> Result<()> {
        let action = format!("redirect {} to {}", link.name, target.name);
        let mut hook = about(link, TcHandle::INGRESS);
        hook.header.handle = HOOK_HANDLE;
        hook.attributes.push(TcAttribute::Kind("ingress".into()));
        match self.change(RTM_NEWQDISC, NLM_F_CREATE | NLM_F_EXCL, &hook).trying_to(&action) {
            Err(error) if error.is(libc::EEXIST) => {}
            outcome => outcome.needing(libc::ENOENT, needs::FILTER_QDISC)?,
        }
        let mut filter = about(link, Side::Ingress.parent());
        filter.header.info = u32::from(priority) << 16 | u32::from((libc::ETH_P_ALL as u16).to_be());
        filter.attributes = vec![
            TcAttribute::Kind(TcFilterU32::KIND.into()),
            TcAttribute::Options(redirect_to(target.index)),
        ];
        let outcome = self.change(RTM_NEWTFILTER, NLM_F_CREATE | NLM_F_EXCL, &filter);
        // Only the kernel's words tell the two apart.
        let of_action = outcome.as_ref().is_err_and(|error| error.to_string().contains("action"));
        let need = if of_action { needs::REDIRECT } else { needs::U32_FILTER };
        outcome.trying_to(action).needing(libc::ENOENT, need)
    }

    /// All of this priority, of which there must be one.
    pub(crate) fn delete_filters(&mut self, link: &Link, side: Side, priority: u16) -> Result<()> {
        let mut filter = about(link, side.parent());
        filter.header.info = u32::from(priority) << 16;
        self.remove(RTM_DELTFILTER, &filter, libc::ENOENT, format_args!("a tc filter of {}", link.name))
    }

    /// The `clsact` or `ingress` qdisc, with all its filters.
    pub(crate) fn delete_filter_qdisc(&mut self, link: &Link) -> Result<()> {
        let what = format_args!("the clsact qdisc of {}", link.name);
        self.remove(RTM_DELQDISC, &about(link, TcHandle::CLSACT), libc::ENOENT, what)
    }
}

fn about(link: &Link, parent: TcHandle) -> TcMessage {
    let mut message = TcMessage::with_index(link.index as i32);
    message.header.parent = parent;
    message
}

fn attribute(attributes: &[u8], kind: u16) -> Option<Vec<u8>> {
    let found = NlasIterator::new(attributes).map_while(|raw| raw.ok()).find(|raw| raw.kind() == kind)?;
    Some(found.value().to_vec())
}

/// The options of a u32 filter that matches every packet.
fn redirect_to(target: u32) -> Vec<TcOption> {
    let mut selector = TcU32Selector::default();
    (selector.flags, selector.nkeys) = (TcU32SelectorFlags::Terminal, 1);
    selector.keys.push(TcU32Key::default());
    let mut mirror = TcMirror::default();
    (mirror.eaction, mirror.ifindex) = (TcMirrorActionType::EgressRedir, target);
    mirror.generic.action = TcActionType::Stolen;
    let mut action = TcAction::default();
    action.attributes = vec![
        TcActionAttribute::Kind(TcActionMirror::KIND.into()),
        TcActionAttribute::Options(vec![TcActionOption::Mirror(TcActionMirrorOption::Parms(mirror))]),
    ];
    [TcFilterU32Option::Selector(selector), TcFilterU32Option::Action(vec![action])].map(TcOption::U32).into()
}

fn redirect_of(filter: TcMessage) -> Option<u32> {
    let options = filter.attributes.into_iter().find_map(|attribute| match attribute {
        TcAttribute::Options(options) => Some(options),
        _ => None,
    })?;
    let actions = options.into_iter().find_map(|option| match option {
        TcOption::U32(TcFilterU32Option::Action(actions)) => Some(actions),
        _ => None,
    })?;
    actions.into_iter().flat_map(|action| action.attributes).find_map(|attribute| {
        let TcActionAttribute::Options(options) = attribute else { return None };
        options.into_iter().find_map(|option| match option {
            TcActionOption::Mirror(TcActionMirrorOption::Parms(mirror)) => {
                (mirror.eaction == TcMirrorActionType::EgressRedir).then_some(mirror.ifindex)
            }
            _ => None,
        })
    })
}
