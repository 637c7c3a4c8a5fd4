package s3

import (
	"bytes"
	"context"
	"crypto/fips140"
	"crypto/md5"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/millrace/millrace/internal/core/amazon"
	"github.com/millrace/millrace/payload"
)

// Put implements [payload.Store].
func (s *Store) Put(ctx context.Context, key string, data []byte, metadata payload.Metadata) error {
	if err := payload.CheckKey(key); err != nil {
		return err
	}
	input := s.upload(key, data)
	input.Metadata = map[string]string{}
	if metadata.MessageID != "" {
		input.Metadata["message-id"] = metadata.MessageID
	}
	if !metadata.ValidUntil.IsZero() {
		input.Metadata["valid-until"] = metadata.ValidUntil.UTC().Format(time.RFC3339)
	}
	put := func(ifNoneMatch *string) error {
		return s.creating(ctx, func() error {
			input.Body, input.IfNoneMatch = bytes.NewReader(data), ifNoneMatch
			_, err := s.client.PutObject(ctx, input)
			return err
		})
	}

	err := errUnconditional
	if !s.unconditional.Load() {
		// Even a random key goes with the condition, since a bucket's policy can demand it.
		err = put(new("*"))
	}
	if errors.Is(err, errUnconditional) && metadata.RandomKey {
		if err = put(nil); err == nil {
			s.unconditional.Store(true)
		}
	}
	if amazon.Code(err) == "PreconditionFailed" {
		return payload.ErrExists
	}
	return err
}

// upload returns the request that stores data, with the checksum that Object Lock demands. That is
// MD5, which every server knows, except where MD5 is barred: in a directory bucket, and under FIPS.
func (s *Store) upload(key string, data []byte) *sdk.PutObjectInput {
	input := &sdk.PutObjectInput{Bucket: &s.bucket, Key: &key, Body: bytes.NewReader(data)}
	if strings.HasSuffix(s.bucket, "--x-s3") || fips140.Enabled() {
		sum := binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(data))
		input.ChecksumCRC32 = new(base64.StdEncoding.EncodeToString(sum))
	} else {
		sum := md5.Sum(data)
		input.ContentMD5 = new(base64.StdEncoding.EncodeToString(sum[:]))
	}
	return input
}
