//! Logging in, in the steps that open-iscsi takes.

use bareib_sockets::StreamError;
use md5::Digest;

use super::{Digests, Initiator, Net, Pdu};

/// Why a login did not succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// With this status class and detail.
    Refused(u16),
    /// The connection is gone.
    Stream(StreamError),
}

/// How to log in.
#[derive(Clone, Copy, Debug)]
pub struct Login<'a> {
    /// The export of the node `store`, or `None` for discovery.
    pub export: Option<&'a str>,
    /// Tells sessions apart.
    pub isid: u16,
    /// The ExpStatSN of an earlier connection, or zero.
    pub expected_status: u32,
    /// A name and a secret.
    pub chap: Option<(&'a str, &'a str)>,
    /// The operational keys to offer.
    pub keys: &'a str,
}

impl<'a> Login<'a> {
    /// With no secret, and open-iscsi's sizes.
    pub fn to(export: &'a str) -> Self {
        let keys = "InitialR2T=No MaxRecvDataSegmentLength=262144 FirstBurstLength=262144 \
            MaxBurstLength=16776192";
        Self { export: Some(export), isid: 0, expected_status: 0, chap: None, keys }
    }

    /// The keys that start the first request.
    pub fn names(&self) -> String {
        let session = self.export.map_or("SessionType=Discovery".into(), |export| {
            format!("TargetName=iqn.2026-12.local.bareib:store.{export}")
        });
        format!("InitiatorName=iqn.2026-12.local.test:client {session}")
    }

    /// Takes every step by way of `ask`, and returns the last reply.
    pub fn negotiate(
        &self,
        mut ask: impl FnMut(Pdu) -> Result<Pdu, StreamError>,
    ) -> Result<Pdu, Error> {
        let mut step = |flags, keys: &str| {
            let request = Pdu::login(flags, keys).with(12, &self.isid.to_be_bytes());
            let reply = ask(request.with_word(28, self.expected_status)).map_err(Error::Stream)?;
            match reply.login_status() {
                0 => Ok(reply),
                status => Err(Error::Refused(status)),
            }
        };
        let methods = if self.chap.is_some() { "CHAP,None" } else { "None" };
        let mut reply = step(0x81, &format!("{} AuthMethod={methods}", self.names()))?;
        if let Some((user, secret)) = self.chap.filter(|_| reply.header[1] != 0x81) {
            let proof = chap_response(&step(0, "CHAP_A=7,6,5")?, secret);
            reply = step(0x81, &format!("CHAP_N={user} CHAP_R={proof}"))?;
        }
        assert_eq!(reply.header[1], 0x81);
        let reply = step(0x87, self.keys)?;
        assert_eq!(reply.header[1], 0x87);
        assert_ne!(reply.header[14..16], [0, 0], "a session needs a TSIH");
        Ok(reply)
    }
}

/// The value of CHAP_R for the CHAP_A, CHAP_I and CHAP_C in `challenge`.
pub fn chap_response(challenge: &Pdu, secret: &str) -> String {
    let [algorithm, identifier, digits] =
        ["CHAP_A", "CHAP_I", "CHAP_C"].map(|key| challenge.value(key).unwrap());
    let mut message = [&[identifier.parse().unwrap()], secret.as_bytes()].concat();
    let byte_at = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    message.extend((2..digits.len()).step_by(2).map(byte_at));
    let hash = match &*algorithm {
        "5" => md5::Md5::digest(message).to_vec(),
        "6" => sha1::Sha1::digest(message).to_vec(),
        _ => sha2::Sha256::digest(message).to_vec(),
    };
    hash.iter().fold("0x".into(), |text, byte| format!("{text}{byte:02x}"))
}

impl<N: Net> Initiator<N> {
    /// Logs in, and clears the unit attention. A failure resets the connection.
    #[track_caller]
    pub fn log_in(mut self, net: &mut N, login: Login<'_>) -> Result<Self, Error> {
        if let Err(error) = self.negotiate(net, login) {
            self.abort(net);
            return Err(error);
        }
        if login.export.is_some() {
            self.run(net, &[0], &[], 0);
        }
        Ok(self)
    }

    fn negotiate(&mut self, net: &mut N, login: Login<'_>) -> Result<(), Error> {
        let reply = login.negotiate(|request| {
            self.send(request);
            self.receive(net)
        })?;
        let has = |key, value: &str| reply.value(key).is_some_and(|it| it == value);
        let size = |pdu: &Pdu, key, default| {
            pdu.value(key).and_then(|it| it.parse().ok()).unwrap_or(default)
        };
        self.digests =
            Digests { header: has("HeaderDigest", "CRC32C"), data: has("DataDigest", "CRC32C") };
        self.limits.has_immediate_data = !has("ImmediateData", "No");
        self.limits.has_unsolicited_data = has("InitialR2T", "No");
        self.limits.first_burst_bytes = size(&reply, "FirstBurstLength", 65536);
        self.limits.burst_bytes = size(&reply, "MaxBurstLength", 262144);
        self.limits.send_bytes = size(&reply, "MaxRecvDataSegmentLength", 8192);
        self.limits.receive_bytes =
            size(&Pdu::login(0, login.keys), "MaxRecvDataSegmentLength", 8192);
        Ok(())
    }
}
