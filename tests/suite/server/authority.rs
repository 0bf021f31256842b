//! Makes certificates.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::harness::Site;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// Writes `NAME.pem`.
    pub fn new(site: &Site, name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        site.write(&format!("{name}.pem"), issuer.pem());
        Self(issuer)
    }

    /// Writes `FILE.pem` and `FILE.key`.
    pub fn issue(&self, site: &Site, file: &str, subject: &str) {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([subject.into()]).unwrap().signed_by(&key, &self.0).unwrap();
        site.write(&format!("{file}.key"), key.serialize_pem());
        site.write(&format!("{file}.pem"), certificate.pem());
    }
}
