package servicebus

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// bodyOf also reads the bodies that other AMQP clients write: text, several sections, or a value
// such as a map or a sequence, which it gives as JSON. A copy of the message keeps the original.
func bodyOf(m *received) []byte {
	body := m.RawAMQPMessage.Body
	switch v := body.Value.(type) {
	case nil:
	case string:
		return []byte(v)
	case []byte:
		return v
	default:
		return asJSON(v)
	}
	switch {
	case len(body.Sequence) > 0:
		sections := make([]any, len(body.Sequence))
		for i, section := range body.Sequence {
			sections[i] = section
		}
		return asJSON(sections)
	case len(body.Data) > 1:
		return bytes.Join(body.Data, nil)
	}
	return m.Body
}

func asJSON(v any) []byte {
	text, err := json.Marshal(withTextKeys(v))
	if err != nil {
		return fmt.Append(nil, v) // JSON has no NaN
	}
	return text
}

// withTextKeys returns a copy of an AMQP value in which every map's keys are strings.
func withTextKeys(v any) any {
	object := map[string]any{}
	switch v := v.(type) {
	case map[string]any:
		for key, item := range v {
			object[key] = withTextKeys(item)
		}
	case map[any]any:
		for key, item := range v {
			object[fmt.Sprint(key)] = withTextKeys(item)
		}
	case []any:
		list := make([]any, len(v))
		for i, item := range v {
			list[i] = withTextKeys(item)
		}
		return list
	default:
		return v
	}
	return object
}
