package wire

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
)

// maxSchedulerBytes bounds the XML parser, whose memory is many times its input. A real envelope
// fits a Storage Queue message of 64 KiB.
const maxSchedulerBytes = 1 << 20

// fromScheduler returns the Message of an Azure Scheduler envelope.
func fromScheduler(body []byte) ([]byte, error) {
	if len(body) > maxSchedulerBytes {
		return nil, fmt.Errorf("the XML message is over the limit of %d bytes: send the JSON without an envelope", maxSchedulerBytes)
	}
	var envelope struct {
		XMLName xml.Name `xml:"StorageQueueMessage"`
		Message []struct {
			Text     []byte     `xml:",chardata"`
			Elements []struct{} `xml:",any"`
		}
	}
	decoder := xml.NewDecoder(bytes.NewReader(body))
	// The text is UTF-8 by now, whatever it declares.
	decoder.CharsetReader = func(_ string, text io.Reader) (io.Reader, error) { return text, nil }
	if err := decoder.Decode(&envelope); err != nil {
		// The parser's error quotes the message, at any length.
		return nil, fmt.Errorf("the XML message is not an Azure Scheduler envelope: %.120q", err.Error())
	}
	if len(bytes.TrimLeft(body[decoder.InputOffset():], space)) > 0 {
		return nil, errors.New("the message has text after its Azure Scheduler envelope")
	}
	if len(envelope.Message) != 1 || len(envelope.Message[0].Elements) > 0 {
		return nil, errors.New("the Azure Scheduler envelope must have one Message element, holding only text")
	}
	return envelope.Message[0].Text, nil
}
